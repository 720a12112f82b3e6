#include "ops/onnx_nodes/array.h"

#include <fmt/ranges.h>

#include "base/quote.h"
#include "ops/families.h"

namespace frit {
namespace onnx_nodes {
namespace {

/// The numbers that an operand gives, as `dtype`.
std::vector<Scalar> numbersIn(const Call& call, const Operand& operand, DType dtype) {
  std::vector<Scalar> numbers;
  if (operand.isTensor()) {
    const StageRef tensor = operand.tensor();
    numbers = call.lowering().valuesOf(tensor);
    for (Scalar& number : numbers) number = convert(number, tensor.dtype(), dtype);
  } else if (!operand.isNone()) {
    for (const Operand& item : operand.isList() ? operand.list() : Operand::List{operand}) {
      numbers.push_back(isFloating(dtype) ? Scalar::ofReal(item.real()) : Scalar::ofInteger(item.integer()));
    }
  }
  return numbers;
}

template <class T>
T onlyNumber(const std::vector<T>& numbers) {
  if (numbers.size() != 1) fail("expected one number, got {}", numbers.size());
  return numbers[0];
}

}  // namespace

Operand Array::apply(std::string_view op, Operand::List operands) const {
  const bool isQualified = op.find(':') != std::string_view::npos;
  return call_->op(std::string(isQualified ? "" : "aten::").append(op), std::move(operands));
}

std::vector<Array> Array::arraysOf(const Operand& list) const {
  std::vector<Array> arrays;
  for (const Operand& item : list.list()) arrays.push_back(with(item.tensor()));
  return arrays;
}

Array Array::followedBy(const Array& other, int64_t dim) const {
  return with(apply("cat", {Operand::List{*this, other}, dim}).tensor());
}

Expr Array::only() const {
  if (numel() != 1) fail("expected a tensor of one element, got shape {}", str(shape()));
  return load(Indices(rank()));
}

int64_t Array::axis(int64_t dim) const {
  if (rank() == 0) fail("a tensor of rank 0 has no axis {}", dim);
  return wrapDim(dim, rank());
}

void Array::requireRank(int64_t least, int64_t most) const {
  if (rank() >= least && rank() <= std::max(least, most)) return;
  fail("expected a tensor of rank {}{}, got shape {}", least,
       most <= least               ? ""
       : most >= int64_t{kMaxRank} ? " or more"
                                   : fmt::format(" to {}", most),
       str(shape()));
}

Operand numberIfLiteral(const Operand& operand) {
  if (!operand.isTensor()) return operand;
  const StageRef tensor = operand.tensor();
  if (tensor.rank() != 0 || tensor->kind != Stage::Kind::Compute || tensor->body->op != Op::Constant)
    return operand;
  const Scalar value = tensor->body->value;
  return isFloating(tensor.dtype()) ? Operand(value.real()) : Operand(value.integer());
}

size_t choose(const char* what, const std::string& given, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, given);
  if (found == names.end())
    fail("the {} {} is not one of: {}", what, inQuotes(given), fmt::join(names.begin(), names.end(), ", "));
  return found - names.begin();
}

Shape along(int64_t rank, int64_t dim, int64_t size) { return withSize(Shape(rank, 1), dim, size); }

void read(const Call& call, const Operand& operand, Array& array) {
  if (operand.isNone()) fail("an input that it needs is missing");
  array = {call, operand.tensor()};
}

void read(const Call& call, const Operand& operand, MaybeArray& array) {
  array = Array(call, operand.isNone() ? StageRef() : operand.tensor());
}

void read(const Call& call, const Operand& operand, Shape& integers) {
  for (const Scalar number : numbersIn(call, operand, DType::Int64)) {
    integers.push_back(std::clamp(number.integer(), -2 * kMaxElements, 2 * kMaxElements));
  }
}

void read(const Call& call, const Operand& operand, std::vector<double>& reals) {
  for (const Scalar number : numbersIn(call, operand, DType::Float64)) reals.push_back(number.real());
}

void read(const Call& call, const Operand& operand, int64_t& integer) {
  integer = onlyNumber(readAs<Shape>(call, operand));
}

void read(const Call& call, const Operand& operand, double& real) {
  real = onlyNumber(readAs<std::vector<double>>(call, operand));
}

void defineAny(Registrar& registrar, std::string_view name, size_t parameters, Lower lower) {
  const std::vector<std::string_view> any(parameters, "Any operand=None");
  registrar.add(fmt::format("onnx::{}({})", name, fmt::join(any, ", ")), OpClass::Custom, std::move(lower));
}

}  // namespace onnx_nodes

void registerOnnxNodes(Registrar& registrar) {
  using namespace onnx_nodes;
  for (const auto defineFamily : {defineArithmetic, defineAttention, defineFused, defineIndexing, defineNorms,
                                  defineQuantization, defineRecurrent, defineResampling, defineSearching,
                                  defineSequences, defineShapes, defineSignals, defineWindows}) {
    defineFamily(registrar);
  }
}

}  // namespace frit
