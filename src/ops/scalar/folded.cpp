// Ops on sizes, lists and other things that are known while planning. They make no stages.
#include <algorithm>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/strides.h"
#include "ops/families.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

/// Whether a stage of one element follows from literals alone. `budget` bounds the work and the recursion: a
/// trace's arithmetic on constants is short.
bool followsFromLiterals(const Stage& stage, int& budget) {
  if (--budget < 0 || stage.kind != Stage::Kind::Compute || numel(stage.shape) != 1) return false;
  return std::ranges::all_of(nodesOf(stage), [&](const Node* node) {
    return node->stage ? followsFromLiterals(*node->stage, budget)
                       : node->op != Op::Parameter && node->op != Op::Index;
  });
}

Operand itemOf(const Call& call) {
  if (call[0].isNumber()) return call[0];
  const StageRef tensor = call[0].tensor();
  if (tensor.numel() != 1) fail("expected a tensor of one element, got shape {}", str(tensor.shape()));
  Number number = call.lowering().numberOf(tensor);
  if (int budget = 500; followsFromLiterals(*tensor, budget)) number.varying = false;
  return number;
}

/// The number, or the list of numbers, that a tensor of rank 0 or 1 holds.
Operand numbersOf(const Call& call) {
  const StageRef tensor = call[0].tensor();
  if (tensor.rank() == 0) return itemOf(call);
  if (tensor.rank() > 1) fail("expected a tensor of rank 0 or 1, got shape {}", str(tensor.shape()));
  const DType integer = tensor.dtype() == DType::Bool ? DType::Bool : DType::Int64;
  Operand::List numbers;
  for (const Scalar value : call.lowering().valuesOf(tensor))
    numbers.emplace_back(Number{isFloating(tensor.dtype()) ? DType::Float64 : integer, value, true});
  return numbers;
}

Operand varyingIntegers(const Shape& values) {
  Operand::List items;
  for (const int64_t value : values) items.push_back(varyingInteger(value));
  return items;
}

/// All of `values`, or the one for the dimension that the call gives.
Operand perDimension(const Call& call, const Shape& values) {
  if (call[1].isNone()) return varyingIntegers(values);
  if (values.empty()) fail("a tensor of rank 0 has no dimension {}", call[1].integer());
  return varyingInteger(values[wrapDim(call[1].integer(), std::ssize(values))]);
}

Shape eagerStrides(const Call& call) {
  call.lowering().aliases().require();
  return call.lowering().aliases().strides(call[0].tensor());
}

Operand isContiguousIn(const Call& call) {
  const Shape sizes = call[0].tensor().shape();
  const MemoryFormat format = memoryFormat(call[1]);
  return suitsRank(format, sizes.size()) && hasFormat(sizes, eagerStrides(call), format);
}

Operand listItem(const Call& call) {
  const Operand::List& items = call[0].list();
  const int64_t count = std::ssize(items);
  const int64_t index = call[1].integer();
  if (index < -count || index >= count) fail("index {} is out of range for a list of {}", index, count);
  return items[index < 0 ? index + count : index];
}

Operand listSlice(const Call& call) {
  const Operand::List& items = call[0].list();
  const Slice slice = resolveSlice(std::ssize(items), call[1], call[2], call[3].integer());
  Operand::List result;
  for (int64_t k = 0; k < slice.count; ++k) result.push_back(items[slice.start + k * slice.step]);
  return result;
}

Operand listRepeat(const Call& call) {
  const int64_t times = call[1].integer();
  if (times > static_cast<int64_t>(kMaxRank)) fail("cannot repeat a list more than {} times", kMaxRank);
  Operand::List items;
  for (int64_t k = 0; k < times; ++k) items.insert(items.end(), call[0].list().begin(), call[0].list().end());
  return items;
}

/// Python's `is`, which scripts use with None, True and False.
bool isSameObject(const Operand& a, const Operand& b) {
  if (a.isNumber() && b.isNumber()) return a.number().dtype == b.number().dtype && a.real() == b.real();
  if (a.isTensor() && b.isTensor()) return a.tensor().stage() == b.tensor().stage();
  return a.isNone() && b.isNone();
}

Operand sizeIfNotEqual(const Call& call) {
  return call[0].integers() == call[1].integers() ? Operand() : call[0];
}

void registerTensorFacts(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::Folded);
  add("aten::size(Tensor self, int? dim=None)",
      [](const Call& call) { return perDimension(call, call[0].tensor().shape()); });
  add("aten::stride(Tensor self, int? dim=None)",
      [](const Call& call) { return perDimension(call, eagerStrides(call)); });
  add("aten::numel(Tensor self)", [](const Call& call) { return varyingInteger(call[0].tensor().numel()); });
  add("aten::dim(Tensor self)", [](const Call& call) { return call[0].tensor().rank(); });
  add("aten::len(Tensor self)", [](const Call& call) { return call.op("aten::size", {call[0], 0}); });
  add("aten::is_contiguous(Tensor self, MemoryFormat memory_format=0)", isContiguousIn);
  add("aten::is_floating_point(Tensor self)",
      [](const Call& call) { return isFloating(call[0].tensor().dtype()); });
  add("prim::dtype(Tensor a)", [](const Call& call) { return scalarTypeCode(call[0].tensor().dtype()); });
  add("prim::device(Tensor a)",
      [](const Call& call) { return call.lowering().device() == Device::CPU ? "cpu" : "cuda"; });
  add("prim::is_cuda(Tensor a)", [](const Call& call) { return call.lowering().device() == Device::CUDA; });
  add("aten::item(Tensor self)", itemOf);
  add("aten::tolist(Tensor self)", numbersOf);
  add("prim::tolist(Tensor self, int rank, int type)", numbersOf);
  registrar.alias("aten::sym_size", "aten::size");
  registrar.alias("prim::shape", "aten::size");
  registrar.alias("aten::sym_stride", "aten::stride");
  registrar.alias("aten::sym_numel", "aten::numel");
  registrar.alias("aten::ScalarImplicit", "aten::item");
  registrar.alias("aten::_local_scalar_dense", "aten::item");
}

void registerListOps(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::Folded);
  add("aten::__getitem__(Any[] list, int index)", listItem);
  add("aten::len(Any[] list)", [](const Call& call) { return varyingInteger(std::ssize(call[0].list())); });
  add("aten::slice(Any[] list, int? start=None, int? end=None, int step=1)", listSlice);
  add("aten::add(Any[] a, Any[] b)", [](const Call& call) { return append(call[0].list(), call[1].list()); });
  add("aten::mul(Any[] list, int times)", listRepeat);
  add("aten::list(Any[] list)", [](const Call& call) { return call[0].list(); });
  add("aten::append(Any[] list, Any item)", [](const Call& call) {
    call[0].append(call[1]);
    return call[0];
  });
  add("aten::eq(int[] a, int[] b)",
      [](const Call& call) { return call[0].integers() == call[1].integers(); });
  add("aten::ne(int[] a, int[] b)",
      [](const Call& call) { return call[0].integers() != call[1].integers(); });
  add("aten::__contains__(int[] list, int item)",
      [](const Call& call) { return std::ranges::count(call[0].integers(), call[1].integer()) != 0; });
  add("aten::_size_if_not_equal(int[] self_size, int[] other_size)", sizeIfNotEqual);
  add("prim::BroadcastSizes(int[] a, int[] b)", [](const Call& call) {
    return varyingIntegers(broadcastShapes(call[0].integers(), call[1].integers()));
  });
  registrar.alias("prim::TupleIndex", "aten::__getitem__");
}

void registerScriptOps(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::Folded);
  add("aten::eq(str a, str b)", [](const Call& call) { return call[0].string() == call[1].string(); });
  add("aten::ne(str a, str b)", [](const Call& call) { return call[0].string() != call[1].string(); });
  add("aten::__is__(Any self, Any other)", [](const Call& call) { return isSameObject(call[0], call[1]); });
  add("aten::__isnot__(Any self, Any other)",
      [](const Call& call) { return !isSameObject(call[0], call[1]); });
  add("prim::unchecked_cast(Any x)", [](const Call& call) { return call[0]; });
  add("prim::NumToTensor(Scalar a)", [](const Call& call) { return call[0]; });
  add("prim::Uninitialized()", [](const Call&) { return Operand(); });
  add("aten::warn(str message, int stacklevel=2)", [](const Call&) { return Operand(); });
  add("prim::RaiseException(str message, str? cls=None)",
      [](const Call& call) -> Operand { fail("{}", call[0].string()); });
  registrar.alias("prim::unchecked_unwrap_optional", "prim::unchecked_cast");
}

}  // namespace

void registerFolded(Registrar& registrar) {
  registerTensorFacts(registrar);
  registerListOps(registrar);
  registerScriptOps(registrar);
}

}  // namespace frit
