// Random numbers. An element's bits are a hash of its position under a key, so they are a formula like any
// other: they fuse, and do not depend on which thread computes them or how often.
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/promotion.h"
#include "ops/common/composing.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"
#include "ops/programs/routines.h"

namespace frit {
namespace {

/// The hash is Threefry-2x32 (Salmon and others, 2011), which needs only 32-bit sums, shifts and xors.
/// This is the least number of rounds in which its authors found no statistical flaw.
constexpr int kThreefryRounds = 13;
constexpr std::array<int, 8> kThreefryRotations{13, 15, 26, 6, 17, 29, 16, 24};
constexpr int32_t kThreefryParity = 0x1BD11BDA;

/// Two Int32 values.
using Words = std::array<Expr, 2>;

/// The highest `count` bits of a word, as a number that is not negative.
Expr highBits(const Expr& word, int count) {
  return apply(Op::ShiftRight, word, 32 - count) & ((int64_t{1} << count) - 1);
}

Words randomWords(const Words& key, const Indices& position, const Shape& shape) {
  const Index offset = linearize(position, contiguousStrides(shape));
  const std::array<Expr, 3> keys{key[0], key[1], key[0] ^ key[1] ^ kThreefryParity};
  Words words = key;
  if (positionType(numel(shape)) == DType::Int32) {
    words[0] = words[0] + indexValue(offset, DType::Int32);
  } else {
    words[0] = words[0] + cast(indexValue(offset), DType::Int32);
    words[1] = words[1] + cast(apply(Op::ShiftRight, indexValue(offset), 32), DType::Int32);
  }
  for (int round = 1; round <= kThreefryRounds; ++round) {
    const int rotation = kThreefryRotations[(round - 1) % kThreefryRotations.size()];
    words[0] = words[0] + words[1];
    words[1] = (apply(Op::ShiftLeft, words[1], rotation) | highBits(words[1], rotation)) ^ words[0];
    if (round % 4 == 0)
      words = {words[0] + keys[round / 4 % 3], words[1] + (keys[(round / 4 + 1) % 3] + round / 4)};
  }
  return words;
}

/// A tensor whose elements are each a function of 64 random bits of their own.
StageRef fromRandomWords(const Call& call, const Shape& shape,
                         const std::function<Expr(const Words&)>& function) {
  const Words key = call.lowering().nextRandomKey();
  return compute(shape, [&](const Indices& at) { return function(randomWords(key, at, shape)); });
}

/// An Int64 below 2^count, for a count from 33 to 63.
Expr wideBits(const Words& words, int count) {
  return apply(Op::ShiftLeft, cast(highBits(words[1], count - 32), DType::Int64), 32) |
         (cast(words[0], DType::Int64) & 0xFFFFFFFF);
}

/// In [0, 1), in the compute type, with as many bits as `dtype` holds exactly, so that none rounds up to 1.
Expr fractionOf(const Words& words, DType dtype) {
  const int bits = dtype == DType::Float64   ? 53
                   : dtype == DType::Float32 ? 24
                   : dtype == DType::Float16 ? 11
                                             : 8;
  return cast(dtype == DType::Float64 ? wideBits(words, bits) : highBits(words[1], bits),
              computeType(dtype)) *
         std::ldexp(1.0, -bits);
}

StageRef drawFractions(const Call& call, const Shape& shape, DType dtype) {
  if (!isFloating(dtype)) fail("expected a floating dtype, got {}", name(dtype));
  return fromRandomWords(call, shape, [&](const Words& words) { return fractionOf(words, dtype); });
}

/// Positive, so that it can be divided by.
Expr exponentialOf(const Expr& fraction) {
  return maximum(-apply(Op::Log, 1 - fraction), fraction.dtype() == DType::Float64 ? 0x1p-54 : 0x1p-25);
}

StageRef drawExponential(const Call& call, const Shape& shape, DType dtype) {
  return mapElements(drawFractions(call, shape, computeType(dtype)), exponentialOf);
}

/// By Box and Muller's method.
StageRef drawNormal(const Call& call, const Shape& shape, DType dtype) {
  const DType wide = computeType(dtype);
  if (!isFloating(dtype)) fail("expected a floating dtype, got {}", name(dtype));
  const Words key = call.lowering().nextRandomKey();
  const Words secondKey = call.lowering().nextRandomKey();
  return compute(shape, [&](const Indices& at) {
    const Words first = randomWords(key, at, shape);
    const Words second =
        wide == DType::Float64 ? randomWords(secondKey, at, shape) : Words{first[1], first[0]};
    return apply(Op::Sqrt, 2 * exponentialOf(fractionOf(first, wide))) *
           apply(Op::Cos, fractionOf(second, wide) * (2 * std::numbers::pi));
  });
}

StageRef drawIntegers(const Call& call, const Shape& shape, int64_t low, int64_t high, DType dtype) {
  if (low >= high) fail("low must be less than high, but they are {} and {}", low, high);
  if (!isFloating(dtype) && (low < lowest(dtype).integer() || high - 1 > highest(dtype).integer()))
    fail("the numbers from {} up to {} do not fit in {}", low, high, name(dtype));
  int64_t range = 0;
  if (__builtin_sub_overflow(high, low, &range)) fail("cannot draw from 2^63 or more numbers");
  return fromRandomWords(call, shape, [&](const Words& words) {
    return cast(apply(Op::Rem, wideBits(words, 63), integerParameter(range)) + integerParameter(low), dtype);
  });
}

/// Bool: true with the probability that `chances`, a tensor or a number, gives.
StageRef drawFlags(const Call& call, const Shape& shape, const Operand& chances) {
  const StageRef given = chances.tensor();
  requireBroadcast(given, shape);
  const DType dtype = chances.isTensor() && given.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const StageRef fractions = drawFractions(call, shape, dtype);
  return compute(shape, [&](const Indices& at) {
    const Expr chance = cast(given.loadBroadcast(at), dtype);
    return fractions.load(at) <
           check(chance, (chance >= 0) & (chance <= 1), "a probability must be between 0 and 1");
  });
}

/// `mean + deviation * normal`, where each is a tensor or a number.
StageRef drawAround(const Call& call, const Shape& shape, DType dtype, const Operand& mean,
                    const Operand& deviation) {
  const StageRef normal = drawNormal(call, shape, dtype);
  return compute(shape, [&](const Indices& at) {
    const Expr scale = cast(deviation.tensor().loadBroadcast(at), normal.dtype());
    return cast(cast(mean.tensor().loadBroadcast(at), normal.dtype()) +
                    check(scale, scale >= 0, "std must not be negative") * normal.load(at),
                dtype);
  });
}

Operand drawBetween(const Call& call) {
  const StageRef self = call[0].tensor();
  if (!(call[1].real() <= call[2].real())) fail("from must not be greater than to");
  return mapElements(drawFractions(call, self.shape(), self.dtype()), [&](const Expr& fraction) {
    const Expr low = call[1].number().expr(fraction.dtype());
    const Expr high = call[2].number().expr(fraction.dtype());
    const Expr value = cast(low + fraction * (high - low), self.dtype());
    return select(value < cast(high, self.dtype()), value, cast(low, self.dtype()));
  });
}

Operand drawPermutation(const Call& call) {
  const int64_t count = call[0].integer();
  const StageRef keys =
      fromRandomWords(call, {count}, [](const Words& words) { return wideBits(words, 63); });
  return castElements(orderAlong(keys, 0, count, false), dtypeOr(call[1], DType::Int64));
}

Operand drawCategories(const Call& call) {
  const StageRef given = floatingTensor(call[0]);
  const int64_t count = call[1].integer();
  if (given.rank() != 1 && given.rank() != 2)
    fail("expected weights of rank 1 or 2, got shape {}", str(given.shape()));
  if (count < 1 || given.size(-1) == 0 || (!call[2].boolean() && count > given.size(-1)))
    fail("cannot draw {} of {} categories", count, given.size(-1));
  const StageRef weights =
      mapElements(castElements(given, computeType(given.dtype())), [](const Expr& weight) {
        return check(weight, (weight >= 0) & equal(weight - weight, 0),
                     "a weight is negative, infinite or NaN");
      });
  const StageRef ends = call.op("aten::cumsum", {castElements(weights, DType::Float64), -1}).tensor();
  const auto totalAt = [&](const StageRef& sums, const Indices& at) {
    const Expr total = sums.load(append(dropLast(at, 1), {sums.size(-1) - 1}));
    return check(total, total > 0, "the weights sum to zero");
  };
  if (call[2].boolean() || count == 1) {
    const StageRef fractions =
        drawFractions(call, append(dropLast(given.shape(), 1), {count}), DType::Float64);
    const StageRef points =
        compute(fractions.shape(), [&](const Indices& at) { return fractions.load(at) * totalAt(ends, at); });
    return call.op("aten::searchsorted", {ends, points, false, true});
  }
  // Each category arrives after a time that is exponential with its weight as the rate. The first ones win.
  const StageRef times = drawExponential(call, given.shape(), weights.dtype());
  const StageRef speeds = compute(given.shape(), [&](const Indices& at) {
    return weights.load(at) / cast(totalAt(ends, at), weights.dtype()) / times.load(at);
  });
  return orderAlong(speeds, given.rank() - 1, count, true);
}

/// The result and the mask. The mask has `maskRank` dimensions of the input, and is broadcast along the rest.
Operand::List dropElements(const Call& call, int64_t maskRank) {
  const StageRef self = floatingTensor(call[0]);
  const double kept = 1 - call[1].real();
  Shape shape = self.shape();
  std::fill(shape.begin() + std::min(maskRank, self.rank()), shape.end(), 1);
  const StageRef mask = drawFlags(call, shape, Number{DType::Float64, Scalar::ofReal(kept), true});
  const StageRef result = compute(self.shape(), [&](const Indices& at) {
    const Expr value = loadWide(self, at);
    return cast(
        value * select(mask.loadBroadcast(at), realParameter(kept == 0 ? 0 : 1 / kept, value.dtype()), 0),
        self.dtype());
  });
  return {result, mask};
}

bool dropsAny(const Call& call) {
  const double probability = call[1].real();
  if (!(probability >= 0 && probability <= 1)) fail("p must be between 0 and 1, but is {}", probability);
  return probability != 0 && (call[2].isNone() || call[2].boolean());
}

void registerDropout(Registrar& ops) {
  const auto add = ops.adder(OpClass::Elementwise);
  add("aten::dropout(Tensor input, float p, bool train)",
      [](const Call& call) { return dropsAny(call) ? dropElements(call, kMaxRank)[0] : call[0]; });
  add("aten::feature_dropout(Tensor input, float p, bool train)",
      [](const Call& call) { return dropsAny(call) ? dropElements(call, 2)[0] : call[0]; });
  add("aten::native_dropout(Tensor input, float p, bool? train)", [](const Call& call) {
    if (dropsAny(call)) return dropElements(call, kMaxRank);
    const StageRef self = call[0].tensor();
    return Operand::List{copyOf(self), filledWith(self.shape(), cast(1, DType::Bool))};
  });
}

void registerRandomTensors(Registrar& ops) {
  constexpr std::string_view kOptions = "Layout? layout=None, Device? device=None, bool? pin_memory=None";
  const auto add = [&](std::string_view start, Lower lower) {
    ops.add(fmt::format("aten::{}, ScalarType? dtype=None, {})", start, kOptions), OpClass::Creation,
            std::move(lower));
  };
  for (const auto& named : {std::pair{"rand", &drawFractions}, {"randn", &drawNormal}}) {
    const auto draw = [=](const Call& call, const Shape& shape, DType dtype) {
      return castElements(named.second(call, shape, dtype), dtype);
    };
    add(fmt::format("{}(int[] size", named.first),
        [=](const Call& call) { return draw(call, call[0].integers(), dtypeOr(call[1], DType::Float32)); });
    ops.add(fmt::format(
                "aten::{}_like(Tensor self, ScalarType? dtype=None, {}, MemoryFormat? memory_format=None)",
                named.first, kOptions),
            OpClass::Elementwise, [=](const Call& call) {
              return draw(call, call[0].tensor().shape(), dtypeOr(call[1], call[0].tensor().dtype()));
            });
  }
  add("randint(int low, int high, int[] size", [](const Call& call) {
    return drawIntegers(call, call[2].integers(), call[0].integer(), call[1].integer(),
                        dtypeOr(call[3], DType::Int64));
  });
  add("randint(int high, int[] size", [](const Call& call) {
    return drawIntegers(call, call[1].integers(), 0, call[0].integer(), dtypeOr(call[2], DType::Int64));
  });
  add("randperm(int n", drawPermutation);
  add("normal(float mean, float std, int[] size, Generator? generator=None", [](const Call& call) {
    return drawAround(call, call[2].integers(), dtypeOr(call[4], DType::Float32), call[0], call[1]);
  });
  // The options have no defaults, or the second of two bounds would pass for a dtype.
  for (const size_t bounds : {1, 2}) {
    for (const char* options : {"",
                                ", ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory, "
                                "MemoryFormat? memory_format"}) {
      ops.add(fmt::format("aten::randint_like(Tensor self, {}int high{})", bounds == 2 ? "int low, " : "",
                          options),
              OpClass::Elementwise, [=](const Call& call) {
                const StageRef self = call[0].tensor();
                const DType dtype = call.operands().size() > bounds + 1
                                        ? dtypeOr(call[bounds + 1], self.dtype())
                                        : self.dtype();
                return drawIntegers(call, self.shape(), bounds == 2 ? call[1].integer() : 0,
                                    call[bounds].integer(), dtype);
              });
    }
  }
}

}  // namespace

void registerRandom(Registrar& ops) {
  const auto add = [&](std::string_view start, Lower lower) {
    ops.add(fmt::format("aten::{}, Generator? generator=None)", start), OpClass::Elementwise,
            std::move(lower));
  };
  const auto flagsLike = [](const Call& call, const Operand& chances) {
    return castElements(drawFlags(call, call[0].tensor().shape(), chances), call[0].tensor().dtype());
  };
  registerRandomTensors(ops);
  registerDropout(ops);
  add("bernoulli(Tensor self", [=](const Call& call) { return flagsLike(call, floatingTensor(call[0])); });
  add("bernoulli(Tensor self, Tensor p", [=](const Call& call) { return flagsLike(call, call[1]); });
  add("uniform(Tensor self, float from=0, float to=1", drawBetween);
  add("normal(Tensor mean, Tensor std=1.0", [](const Call& call) {
    const Shape shape = broadcastShapes(call[0].tensor().shape(), call[1].tensor().shape());
    return drawAround(call, shape, resultType({call[0], call[1]}), call[0], call[1]);
  });
  // The first is for `normal_`.
  for (const char* start : {"normal(Tensor self, float mean, float std",
                            "normal_functional(Tensor self, float mean=0, float std=1"}) {
    add(start, [](const Call& call) {
      return drawAround(call, call[0].tensor().shape(), call[0].tensor().dtype(), call[1], call[2]);
    });
  }
  add("exponential(Tensor self, float lambd=1", [](const Call& call) {
    const StageRef self = call[0].tensor();
    if (!(call[1].real() > 0)) fail("lambd must be positive");
    return mapElements(drawExponential(call, self.shape(), self.dtype()), [&](const Expr& time) {
      return cast(time / call[1].number().expr(time.dtype()), self.dtype());
    });
  });
  ops.add(
      "aten::multinomial(Tensor self, int num_samples, bool replacement=False, Generator? generator=None)",
      OpClass::Reduction, drawCategories);
}

}  // namespace frit
