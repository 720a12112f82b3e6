// Ops that make a tensor from numbers. A graph runs on one device, so their device operands are ignored.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/promotion.h"
#include "lower/values/strides.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

constexpr std::string_view kTensorOptions =
    "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";

StageRef filled(Shape shape, const Operand& value, DType dtype) {
  return compute(std::move(shape), [&](const Indices&) { return fillValue(value, dtype); });
}

int64_t rangeLength(const Number& start, const Number& end, const Number& step) {
  const bool integers = !isFloating(start.dtype) && !isFloating(end.dtype) && !isFloating(step.dtype);
  // Exact for any two integers, which a double is not.
  const auto wide = [&](const Number& number) {
    return integers ? static_cast<long double>(number.integer()) : static_cast<long double>(number.real());
  };
  const long double length = integers ? std::ceil((wide(end) - wide(start)) / wide(step))
                                      : std::ceil((end.real() - start.real()) / step.real());
  const bool forwards = step.real() > 0 ? wide(start) <= wide(end) : wide(start) >= wide(end);
  if (!forwards || !(length >= 0 && length <= kMaxElements)) {
    fail("cannot count from {} to {} in steps of {}", start.real(), end.real(), step.real());
  }
  return static_cast<int64_t>(length);
}

Operand countUp(const Operand& start, const Operand& end, const Operand& step, const Operand& requested) {
  const DType dtype = dtypeOr(requested, resultType({start, end, step}));
  if (dtype == DType::Bool || isQuantized(dtype)) fail("cannot count in {}", name(dtype));
  const int64_t length = rangeLength(start.number(), end.number(), step.number());
  // Eager counts in doubles. Where whole numbers give the same values, the narrowest make the fastest kernel.
  const auto isSmallWhole = [](double value) {
    return value == std::trunc(value) && std::abs(value) < 1 << 30;
  };
  const bool small =
      isSmallWhole(start.real()) && isSmallWhole(step.real()) && isSmallWhole(std::ceil(end.real()));
  const DType wide = isFloating(dtype) ? DType::Float64 : DType::Int64;
  const DType counter = small ? DType::Int32 : wide;
  const auto passed = [&](const Number& number) {
    return parameter(counter, convert(number.value, number.dtype, counter));
  };
  return compute({length}, [&](const Indices& position) {
    return cast(passed(start.number()) + passed(step.number()) * indexValue(position[0], counter), dtype);
  });
}

/// Each half counts from its own end, so that both ends are exact.
Operand evenSteps(const Call& call) {
  const int64_t steps = call[2].integer();
  const DType dtype = dtypeOr(call[3], DType::Float32);
  if (dtype == DType::Bool) fail("cannot count in {}", name(dtype));
  const DType counter = isFloating(dtype) ? computeType(dtype) : DType::Float64;
  // Integers step between ends that are already whole.
  const Expr start = cast(fillValue(call[0], isFloating(dtype) ? counter : dtype), counter);
  const Expr end = cast(fillValue(call[1], isFloating(dtype) ? counter : dtype), counter);
  return compute({steps}, [&](const Indices& at) {
    if (steps == 1) return cast(start, dtype);
    const Expr step = (end - start) / integerParameter(steps - 1, counter);
    const Expr position = indexValue(at[0], positionType(steps));
    const Expr isEarly = position < integerParameter(steps / 2, position.dtype());
    const Expr count =
        cast(select(isEarly, position, position - integerParameter(steps - 1, position.dtype())), counter);
    return cast(apply(Op::Fma, step, count, select(isEarly, start, end)), dtype);
  });
}

/// The rows and the columns of the elements of a matrix on and below a diagonal, or on and above it.
Operand triangleIndices(const Call& call, bool lower) {
  const int64_t rows = call[0].integer();
  const int64_t columns = call[1].integer();
  numel({rows, columns});
  const DType dtype = dtypeOr(call[3], DType::Int64);
  if (dtype != DType::Int32 && dtype != DType::Int64)
    fail("indices must be int64 or int32, not {}", name(dtype));
  // Row r has edge + r elements to the left of the cut, within 0 and `columns`.
  const int64_t edge = std::clamp(call[2].integer(), -rows, columns) + (lower ? 1 : 0);
  const auto leftOfCut = [&](const Expr& upTo) {
    const auto ramp = [&](const Expr& end) {
      const Expr rising = minimum(maximum(end, 0), integerParameter(columns));
      return rising * (rising - 1) / 2 + maximum(end - rising, 0) * integerParameter(columns);
    };
    return ramp(upTo + integerParameter(edge)) - ramp(integerParameter(edge));
  };
  const auto before = [&](const Expr& row) {
    return lower ? leftOfCut(row) : row * integerParameter(columns) - leftOfCut(row);
  };
  const int64_t count = rows == 0 || columns == 0 ? 0 : before(integerParameter(rows))->value.integer();
  // Each element of the matrix writes to its place in the list, or else to a spare one at the end.
  const auto place = [&](const Indices& at) {
    const Expr row = indexValue(at[1]);
    const Expr column = indexValue(at[2]);
    const Expr cut = maximum(row + integerParameter(edge), 0);
    const Expr wanted = before(row) + (lower ? column : column - cut);
    return Indices{
        at[0],
        dataIndex(select(lower ? column < cut : column >= cut, wanted, integerParameter(count)), count + 1)};
  };
  const StageRef list = update(
      uninitialized({2, count + 1}, dtype), {2, rows, columns}, place,
      [&](const Indices& at) { return select(indexValue(at[0]) > 0, indexValue(at[2]), indexValue(at[1])); });
  return count == 0 ? filled({2, 0}, 0, dtype) : remap(list, {2, count}, [](Indices at) { return at; });
}

/// A number, or lists of numbers that nest evenly.
StageRef tensorOfNumbers(const Call& call, const Operand& data) {
  if (!data.isList()) return filled({}, data.number(), dtypeOr(call[1], resultType({data})));
  if (data.list().empty()) return filled({0}, 0, dtypeOr(call[1], DType::Float32));
  Operand::List rows;
  for (const Operand& item : data.list()) rows.emplace_back(tensorOfNumbers(call, item));
  return call.op("aten::stack", {Operand(std::move(rows))}).tensor();
}

Operand withStrides(const Call& call, const Shape& sizes, const Shape& strides, DType dtype) {
  if (sizes.size() != strides.size() ||
      std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; })) {
    fail("sizes {} cannot have strides {}", str(sizes), str(strides));
  }
  return call.lowering().aliases().allocate(filled(sizes, 0, dtype), strides);
}

Operand emptyPermuted(const Call& call) {
  const Shape sizes = call[0].integers();
  const Shape order = distinctDims(call[1].integers(), std::ssize(sizes));
  if (order.size() != sizes.size()) fail("{} is no order for the dimensions of {}", str(order), str(sizes));
  Shape ranks(sizes.size());
  for (size_t depth = 0; depth < order.size(); ++depth)
    ranks[order[depth]] = static_cast<int64_t>(order.size() - depth);
  numel(sizes);
  return withStrides(call, sizes, denseStrides(sizes, ranks), dtypeOr(call[2], DType::Float32));
}

/// Registers NAME, NAME_like and new_NAME. Without a `value`, they take one as an operand.
void registerFilled(Registrar& registrar, std::string_view name, const Operand& value) {
  const std::string_view fill = value.isNone() ? "Scalar fill_value, " : "";
  const size_t extra = value.isNone() ? 1 : 0;
  const auto valueAt = [=](const Call& call, size_t position) {
    return value.isNone() ? call[position] : value;
  };
  constexpr std::string_view kFormat = "MemoryFormat? memory_format=None";
  registrar.add(
      fmt::format("aten::{}(int[] size, {}{}, {})", name, fill, kTensorOptions, kFormat), OpClass::Creation,
      [=](const Call& call) {
        const DType dtype = dtypeOr(call[1 + extra], value.isNone() ? resultType({call[1]}) : DType::Float32);
        const StageRef result = filled(call[0].integers(), valueAt(call, 1), dtype);
        return call.lowering().aliases().allocateLike(result, result, memoryFormat(call[5 + extra]));
      });
  registrar.add(fmt::format("aten::{}_like(Tensor self, {}{}, {})", name, fill, kTensorOptions, kFormat),
                OpClass::Creation, [=](const Call& call) {
                  const StageRef self = call[0].tensor();
                  const StageRef result =
                      filled(self.shape(), valueAt(call, 1), dtypeOr(call[1 + extra], self.dtype()));
                  return call.lowering().aliases().allocateLike(result, self, memoryFormat(call[5 + extra]));
                });
  registrar.add(fmt::format("aten::new_{}(Tensor self, int[] size, {}{})", name, fill, kTensorOptions),
                OpClass::Creation, [=](const Call& call) {
                  return filled(call[1].integers(), valueAt(call, 2),
                                dtypeOr(call[2 + extra], call[0].tensor().dtype()));
                });
}

void registerRanges(Registrar& registrar) {
  // The options have no defaults, or the end in arange(0, 4) would pass for a dtype.
  const auto add = [&](std::string_view bounds, size_t count) {
    const Lower lower = [count](const Call& call) {
      return countUp(count > 1 ? call[0] : 0, call[count > 1 ? 1 : 0], count > 2 ? call[2] : 1,
                     call.operands().size() > count ? call[count] : Operand());
    };
    registrar.add(fmt::format("aten::arange({})", bounds), OpClass::Creation, lower);
    registrar.add(
        fmt::format("aten::arange({}, ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory)",
                    bounds),
        OpClass::Creation, lower);
  };
  add("Scalar end", 1);
  add("Scalar start, Scalar end", 2);
  add("Scalar start, Scalar end, Scalar step", 3);
}

}  // namespace

void registerCreation(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::Creation);
  registerRanges(registrar);
  registerFilled(registrar, "zeros", 0);
  registerFilled(registrar, "ones", 1);
  registerFilled(registrar, "full", {});
  // Zeros cost nothing where they are overwritten whole, and keep every result repeatable.
  registerFilled(registrar, "empty", 0);
  add(fmt::format("aten::empty_strided(int[] size, int[] stride, {})", kTensorOptions), [](const Call& call) {
    return withStrides(call, call[0].integers(), call[1].integers(), dtypeOr(call[2], DType::Float32));
  });
  add(fmt::format("aten::new_empty_strided(Tensor self, int[] size, int[] stride, {})", kTensorOptions),
      [](const Call& call) {
        return withStrides(call, call[1].integers(), call[2].integers(),
                           dtypeOr(call[3], call[0].tensor().dtype()));
      });
  add(fmt::format("aten::empty_permuted(int[] size, int[] physical_layout, {})", kTensorOptions),
      emptyPermuted);
  add(fmt::format("aten::scalar_tensor(Scalar s, {})", kTensorOptions),
      [](const Call& call) { return filled({}, call[0], dtypeOr(call[1], DType::Float32)); });
  add(fmt::format("aten::linspace(Tensor start, Tensor end, int steps, {})", kTensorOptions), evenSteps);
  add(fmt::format("aten::tril_indices(int row, int col, int offset=0, {})", kTensorOptions),
      [](const Call& call) { return triangleIndices(call, true); });
  add(fmt::format("aten::triu_indices(int row, int col, int offset=0, {})", kTensorOptions),
      [](const Call& call) { return triangleIndices(call, false); });
  add("aten::tensor(Any data, ScalarType? dtype=None, Device? device=None, bool requires_grad=False)",
      [](const Call& call) { return tensorOfNumbers(call, call[0]); });
  add("aten::fill(Tensor self, Tensor value)", [](const Call& call) {
    const StageRef self = call[0].tensor();
    return call.lowering().aliases().allocateLike(filled(self.shape(), call[1], self.dtype()), self);
  });
  add("aten::zero(Tensor self)", [](const Call& call) { return call.op("aten::fill", {call[0], 0}); });
}

}  // namespace frit
