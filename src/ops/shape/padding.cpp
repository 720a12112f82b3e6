// Padding. The amounts come in pairs, before and after, from the last dimension back. A negative one crops.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/strides.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

enum class PadMode : uint8_t { Reflect, Replicate, Circular };

struct Padding {
  int64_t dim;
  int64_t before;
  int64_t after;
};

std::vector<Padding> paddingsOf(const StageRef& self, const Shape& amounts) {
  const bool huge = std::ranges::any_of(
      amounts, [](int64_t amount) { return amount < -kMaxElements || amount > kMaxElements; });
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * self.rank() || huge) {
    fail("cannot pad shape {} by {}: expected a pair of amounts for each of its last dimensions",
         str(self.shape()), str(amounts));
  }
  std::vector<Padding> paddings;
  for (int64_t pair = 0; 2 * pair < std::ssize(amounts); ++pair) {
    paddings.push_back({self.rank() - 1 - pair, amounts[2 * pair], amounts[2 * pair + 1]});
  }
  return paddings;
}

int64_t sizeAfterCropping(const StageRef& source, const Padding& padding) {
  const int64_t size =
      source.size(padding.dim) + std::min<int64_t>(padding.before, 0) + std::min<int64_t>(padding.after, 0);
  if (size < 0)
    fail("cannot crop dimension {} of {} by {} and {}", padding.dim, str(source.shape()), padding.before,
         padding.after);
  return size;
}

Expr paddingValue(const StageRef& self, const Operand& value) {
  if (!isQuantized(self.dtype())) return fillValue(value, self.dtype());
  const auto [scale, zeroPoint] = self->quantization;
  const DType stored = storageType(self.dtype());
  const double steps = std::nearbyint(static_cast<float>(value.real()) * (1 / static_cast<float>(scale)));
  const double clamped =
      std::clamp(steps + static_cast<double>(zeroPoint), static_cast<double>(lowest(stored).integer()),
                 static_cast<double>(highest(stored).integer()));
  return realParameter(clamped, stored);
}

Operand inFormatOf(const Call& call, const StageRef& padded) {
  const StageRef self = call[0].tensor();
  Aliases& aliases = call.lowering().aliases();
  const MemoryFormat format = suggestedFormat(self.shape(), aliases.strides(self));
  return aliases.allocate(quantizedLike(self, padded), formatStrides(padded.shape(), format));
}

Operand padWithConstant(const Call& call) {
  const StageRef self = call[0].tensor();
  const std::vector<Padding> paddings = paddingsOf(self, call[1].integers());
  Shape shape = self.shape();
  for (const Padding& padding : paddings) {
    shape[padding.dim] = sizeAfterCropping(self, padding) + std::max<int64_t>(padding.before, 0) +
                         std::max<int64_t>(padding.after, 0);
  }
  return inFormatOf(call, compute(shape, [&](Indices position) {
                      for (const Padding& padding : paddings) position[padding.dim].add(-padding.before);
                      return self.loadOr(std::move(position), paddingValue(self, call[2]));
                    }));
}

/// The element that fills `position` where that is off either end of dimension `dim`.
Expr elementPastEdge(const StageRef& source, const Indices& position, int64_t dim, PadMode mode) {
  const Index& index = position[dim];
  const int64_t size = source.size(dim);
  const auto at = [&](const Index& other) {
    Indices moved = position;
    moved[dim] = other;
    return moved;
  };
  if (mode == PadMode::Replicate) {
    const DType dtype = positionType(std::max(-index.range().low, index.range().high) + 1);
    return select(indexValue(index, dtype) < 0, source.load(at(0)), source.load(at(size - 1)));
  }
  if (mode == PadMode::Circular) return source.loadOr(at(index + size), source.loadOr(at(index - size), 0));
  return source.loadOr(at(index * -1), source.loadOr(at(Index(2 * (size - 1)) - index), 0));
}

/// The same as one position, for a dimension whose positions are worked out once for a whole row.
Index positionWithin(const Index& index, int64_t size, PadMode mode) {
  const Expr at = indexValue(index);
  const Expr last = integerParameter(size - 1);
  if (mode == PadMode::Replicate) return dataIndex(minimum(maximum(at, 0), last), size);
  if (mode == PadMode::Circular) return (index + size) % size;
  return dataIndex(last - apply(Op::Abs, last - apply(Op::Abs, at)), size);
}

StageRef padDimFromEdges(StageRef source, Padding padding, PadMode mode) {
  const int64_t dim = padding.dim;
  if (mode == PadMode::Circular && (padding.before < 0 || padding.after < 0)) {
    // This mode alone crops first, and wraps what is left.
    const int64_t start = std::max<int64_t>(-padding.before, 0);
    source = sliceView(source, dim, start, start + sizeAfterCropping(source, padding), 1);
    padding = {dim, std::max<int64_t>(padding.before, 0), std::max<int64_t>(padding.after, 0)};
  }
  const int64_t size = source.size(dim);
  const int64_t most = mode == PadMode::Circular ? size : size - 1;
  const Shape shape = withSize(source.shape(), dim, size + padding.before + padding.after);
  const bool tooMuch = mode != PadMode::Replicate && std::max(padding.before, padding.after) > most;
  if (tooMuch || (mode != PadMode::Circular && (size == 0 || shape[dim] <= 0))) {
    fail("cannot pad a dimension of size {} by {} and {} in this mode", size, padding.before, padding.after);
  }
  if (padding.before == 0 && padding.after == 0) return source;
  return compute(shape, [&](const Indices& padded) {
    Indices position = shifted(padded, dim, -padding.before);
    if (dim == source.rank() - 1)
      return source.loadOr(position, elementPastEdge(source, position, dim, mode));
    position[dim] = positionWithin(position[dim], size, mode);
    return source.load(position);
  });
}

Operand padFromEdges(const Call& call, PadMode mode) {
  StageRef padded = call[0].tensor();
  const std::vector<Padding> paddings = paddingsOf(padded, call[1].integers());
  const int64_t leading = padded.rank() - std::ssize(paddings);
  if (paddings.empty() || leading < 1 || leading > 2) {
    fail("cannot pad shape {} by {}: this mode pads all but the first one or two dimensions",
         str(padded.shape()), str(call[1].integers()));
  }
  for (const Padding& padding : paddings) padded = padDimFromEdges(padded, padding, mode);
  return inFormatOf(call, padded);
}

Operand padInMode(const Call& call) {
  const std::string& mode = call[2].string();
  if (mode == "constant")
    return call.op("aten::constant_pad_nd", {call[0], call[1], call[3].isNone() ? Operand(0) : call[3]});
  if (!call[3].isNone() && call[3].real() != 0) fail("the mode '{}' takes no value", mode);
  if (mode == "reflect") return padFromEdges(call, PadMode::Reflect);
  if (mode == "replicate") return padFromEdges(call, PadMode::Replicate);
  if (mode != "circular")
    fail("expected the mode 'constant', 'reflect', 'replicate' or 'circular', got '{}'", mode);
  return padFromEdges(call, PadMode::Circular);
}

}  // namespace

void registerPadding(Registrar& registrar) {
  registrar.add("aten::constant_pad_nd(Tensor self, int[] pad, Scalar value=0)", OpClass::Rearranging,
                padWithConstant);
  registrar.add("aten::pad(Tensor self, int[] pad, str mode=\"constant\", float? value=None)",
                OpClass::Rearranging, padInMode);
  for (const PadMode mode : {PadMode::Reflect, PadMode::Replicate}) {
    for (const size_t dims : {1, 2, 3}) {
      const char* kind = mode == PadMode::Reflect ? "reflection" : "replication";
      registrar.add(fmt::format("aten::{}_pad{}d(Tensor self, int[] padding)", kind, dims),
                    OpClass::Rearranging, [=](const Call& call) {
                      if (call[1].integers().size() != 2 * dims)
                        fail("expected {} amounts, got {}", 2 * dims, str(call[1].integers()));
                      return padFromEdges(call, mode);
                    });
    }
  }
}

}  // namespace frit
