// Quantized models. Their integers stay as they are stored: dequantizing is a formula on them.
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

/// Bytes less their zero points are at most 255, so float32 sums this many of their products exactly.
constexpr int64_t kExactDepth = 256;
/// A product that is deeper than this many such parts is made at once, in float64.
constexpr int64_t kMaxExactParts = 16;

/// The scale or zero point of the element of `x` at `at`: one for all, one for each slice, or one for each
/// block.
Expr factorAt(const Array& factor, const Array& x, int64_t dim, int64_t block, Indices at) {
  if (factor.numel() == 1) return factor.only();
  const int64_t axis = x.axis(dim);
  Shape expected = block > 0 ? x.shape() : Shape{x.size(axis)};
  if (block > 0) expected[axis] = ceilDivide(expected[axis], block);
  if (factor.shape() != expected)
    fail("a scale or zero point has shape {}, not {}", str(factor.shape()), str(expected));
  if (block <= 0) return factor.load({at[axis]});
  at[axis] = at[axis] / block;
  return factor.load(std::move(at));
}

Array dequantize(const Array& x, const Array& scale, const MaybeArray& zero, int64_t axis, int64_t block,
                 std::optional<DType> dtype) {
  return x.make(x.shape(), [&](const Indices& at) {
    const auto real = [&](const Array& factor) {
      return cast(factorAt(factor, x, axis, block, at), DType::Float32);
    };
    const Expr value = cast(x.load(at), DType::Float32);
    return cast((zero ? value - real(zero) : value) * real(scale), dtype.value_or(scale.dtype()));
  });
}

/// `limits` are those of an element type that `dtype` only carries.
Array quantize(const Array& x, const Array& scale, const MaybeArray& zero, int64_t axis, int64_t block,
               std::optional<DType> wanted, Shape limits) {
  const DType dtype = zero ? zero.dtype() : wanted.value_or(DType::UInt8);
  if (!isInteger(dtype)) fail("cannot quantize to {}", name(dtype));
  if (limits.size() != 2) limits = {lowest(dtype).integer(), highest(dtype).integer()};
  const DType wide = limits[1] > INT16_MAX * 2 + 1 ? DType::Float64 : DType::Float32;
  return x.make(x.shape(), [&](const Indices& at) {
    const auto real = [&](const Array& factor) { return cast(factorAt(factor, x, axis, block, at), wide); };
    const Expr steps = apply(Op::Round, cast(x.load(at), wide) / real(scale));
    const Expr value = zero ? steps + real(zero) : steps;
    const Expr raised = select(value > limits[0], value, limits[0]);  // NaN too
    return cast(select(raised < limits[1], raised, limits[1]), dtype);
  });
}

Operand::List quantizeDynamically(const Array& x) {
  constexpr double kSteps = 255;
  const auto extreme = [&](const char* kind) {
    return x.with(x.apply("onnx::Reduce", {kind, x, Operand(), 0, 0}).tensor());
  };
  const Array least = extreme("min")("clamp_max", 0);
  const Array range = extreme("max")("clamp_min", 0) - least;
  const Array scale = range("eq", 0)("where", 1, range / kSteps);
  const Array zero = (least("neg") / scale)("clamp", 0, kSteps)("round").to(DType::UInt8);
  return {quantize(x, scale, zero, 0, 0, {}, {}), scale, zero};
}

/// Integers less their zero points, which broadcast. A vector of those lies along `axis`.
Array centred(const Array& x, const MaybeArray& zero, int64_t axis, DType dtype) {
  if (elementSize(x.dtype()) != 1 || !isInteger(x.dtype()))
    fail("expected int8 or uint8, got {}", name(x.dtype()));
  if (!zero) return x.to(dtype);
  const Array spread = zero.numel() == 1  ? zero.reshape({})
                       : zero.rank() == 1 ? zero.reshape(along(x.rank(), x.axis(axis), zero.numel()))
                                          : Array(zero);
  requireBroadcast(spread, x.shape());
  return x.make(x.shape(), [&](const Indices& at) {
    return cast(x.load(at), dtype) - cast(spread.loadBroadcast(at), dtype);
  });
}

Array multiplyIntegers(const Array& a, const Array& b, const MaybeArray& aZero, const MaybeArray& bZero) {
  const int64_t depth = a.size(a.axis(-1));
  const int64_t inner = b.rank() > 1 ? -2 : 0;
  const int64_t parts = ceilDivide(depth, kExactDepth);
  const DType dtype = parts > kMaxExactParts ? DType::Float64 : DType::Float32;
  const Array left = centred(a, aZero, -2, dtype);
  const Array right = centred(b, bZero, -1, dtype);
  if (parts < 2 || dtype == DType::Float64 || b.size(b.axis(inner)) != depth)
    return left("matmul", right).to(DType::Int32);
  Array total;
  for (int64_t start = 0, each = ceilDivide(depth, parts); start < depth; start += each) {
    const Array part = left.slice(-1, start, start + each)("matmul", right.slice(inner, start, start + each))
                           .to(DType::Int32);
    total = total ? total + part : part;
  }
  return total;
}

Array convolveIntegers(const Array& x, const Array& weight, const MaybeArray& xZero,
                       const MaybeArray& weightZero, const Operand& attributes, int64_t groups) {
  const int64_t depth = weight.numel() / std::max<int64_t>(weight.size(weight.axis(0)), 1);
  const DType dtype = depth > kExactDepth ? DType::Float64 : DType::Float32;
  const Array sums = centred(x, xZero, 1, dtype)("onnx::Conv", centred(weight, weightZero, 0, dtype),
                                                 Operand(), attributes, groups);
  return sums("round").to(DType::Int32);  // a convolution's method may transform its operands
}

/// The sums of MatMulInteger for a reader that wants floats. A CPU sums them as integers, and rounds once.
Array multiplyCentred(const Array& a, const Array& b, const MaybeArray& aZero, const MaybeArray& bZero) {
  return centred(a, aZero, -2, DType::Float32)("matmul", centred(b, bZero, -1, DType::Float32));
}

Array convolveCentred(const Array& x, const Array& weight, const MaybeArray& xZero,
                      const MaybeArray& weightZero, const Operand& attributes, int64_t groups) {
  return centred(x, xZero, 1, DType::Float32)("onnx::Conv", centred(weight, weightZero, 0, DType::Float32),
                                              Operand(), attributes, groups)("round");
}

Array castProduct(const Array& a, const Array& b, const MaybeArray& aZero, const MaybeArray& bZero,
                  DType dtype) {
  return dtype == DType::Float32 ? multiplyCentred(a, b, aZero, bZero)
                                 : multiplyIntegers(a, b, aZero, bZero).to(dtype);
}

/// The operands of a DequantizeLinear that a product reads.
struct Quantized {
  Array bytes, scale;
  MaybeArray zero;
  int64_t axis;

  Array real() const { return dequantize(bytes, scale, zero, axis, 0, {}); }
  /// Whether its scales can be taken out of the sums: there is one, or one for each slice along `dim`.
  bool factorsOut(std::optional<int64_t> dim) const {
    if (elementSize(bytes.dtype()) != 1 || !isInteger(bytes.dtype()) || scale.dtype() != DType::Float32)
      return false;
    if (bytes.rank() < 2 || (zero && zero.numel() != scale.numel())) return false;
    return scale.numel() == 1 || (dim && bytes.axis(axis) == bytes.axis(*dim) &&
                                  scale.shape() == Shape{bytes.size(bytes.axis(axis))});
  }
};

Array convolveDequantized(const Array& x, const Array& xScale, const MaybeArray& xZero, int64_t xAxis,
                          const Array& w, const Array& wScale, const MaybeArray& wZero, int64_t wAxis,
                          const MaybeArray& bias, const Operand& attributes, int64_t groups) {
  const Quantized image{x, xScale, xZero, xAxis}, weight{w, wScale, wZero, wAxis};
  if (!image.factorsOut({}) || !weight.factorsOut(0))
    return image.real()("onnx::Conv", weight.real(), bias, attributes, groups);
  const auto perFilter = [&](const Array& each) { return each.reshape(along(x.rank(), 1, each.numel())); };
  const Array sums =
      convolveCentred(x, w, xZero, wZero, attributes, groups) * perFilter(wScale * xScale.reshape({}));
  return bias ? sums + perFilter(bias) : sums;
}

Array multiplyDequantized(const Array& a, const Array& aScale, const MaybeArray& aZero, int64_t aAxis,
                          const Array& b, const Array& bScale, const MaybeArray& bZero, int64_t bAxis) {
  const Quantized left{a, aScale, aZero, aAxis}, right{b, bScale, bZero, bAxis};
  if (!left.factorsOut({}) || !right.factorsOut(-1)) return left.real()("matmul", right.real());
  return multiplyCentred(a, b, aZero, bZero) * (bScale.reshape({-1}) * aScale.reshape({}));
}

Array gemmDequantized(const Array& a, const Array& aScale, const MaybeArray& aZero, int64_t aAxis,
                      const Array& b, const Array& bScale, const MaybeArray& bZero, int64_t bAxis,
                      const MaybeArray& c, double alpha, double beta, bool transposeA, bool transposeB) {
  const Quantized left{a, aScale, aZero, aAxis}, right{b, bScale, bZero, bAxis};
  if (a.rank() != 2 || b.rank() != 2 || !left.factorsOut({}) || !right.factorsOut(transposeB ? 0 : 1))
    return left.real()("onnx::Gemm", right.real(), c, alpha, beta, transposeA, transposeB);
  const Array product = multiplyDequantized(transposeA ? a("t") : a, aScale * alpha, aZero, 0,
                                            transposeB ? b("t") : b, bScale, bZero, 1);
  if (!c || beta == 0) return product;
  requireBroadcast(c, product.shape());
  return product + c * beta;
}

/// Integer sums as reals, or in the result's quantization if it has one. A vector of `bias` or `rightScale`
/// lies along `axis`, and one of `leftScale` along the rows.
Array requantize(Array sums, const MaybeArray& bias, const Array& leftScale, const Array& rightScale,
                 int64_t axis, const MaybeArray& scale, const MaybeArray& zero) {
  const auto spread = [&](const Array& factor, int64_t dim) {
    if (factor.numel() == 1) return factor.reshape({});
    return factor.rank() == 1 ? factor.reshape(along(sums.rank(), sums.axis(dim), factor.numel())) : factor;
  };
  if (bias) sums = sums + spread(bias, axis);
  const Array factor = spread(leftScale, -2).widened() * spread(rightScale, axis).widened();
  if (!scale) return (sums.to(DType::Float32) * factor).to(leftScale.dtype());
  const Array steps = sums.to(DType::Float32) * (factor / spread(scale, -2).widened());
  return quantize(steps, steps("new_ones", Shape()), zero, -2, 0, {}, {});
}

Array multiplyDynamically(const Array& a, const Array& b, const Array& scale, const MaybeArray& zero,
                          const MaybeArray& bias) {
  const std::vector<Array> left = a.arraysOf(quantizeDynamically(a));
  return addAny(requantize(multiplyCentred(left[0], b, left[2], zero), {}, left[1], scale, -1, {}, {}), bias);
}

Array quantizedGemm(const Array& a, const Array& aScale, const MaybeArray& aZero, const Array& b,
                    const Array& bScale, const MaybeArray& bZero, const MaybeArray& bias,
                    const MaybeArray& scale, const MaybeArray& zero, double alpha, bool transposeA,
                    bool transposeB) {
  const Array sums = multiplyCentred(transposeA ? a("t") : a, transposeB ? b("t") : b, aZero, bZero);
  return requantize(sums, bias, aScale * alpha, bScale, -1, scale, zero);
}

/// The inputs are the result's scale and zero point, and then each piece with its own.
Array quantizedConcat(const Call& call, const Operand& inputs, int64_t axis) {
  const std::vector<Array> given = Array(call, {}).arraysOf(inputs);
  if (given.size() < 5 || given.size() % 3 != 2) fail("it cannot take {} inputs", given.size());
  Operand::List pieces;
  for (size_t k = 2; k < given.size(); k += 3)
    pieces.emplace_back(dequantize(given[k], given[k + 1], given[k + 2], 0, 0, {}));
  return quantize({call, call.op("aten::cat", {pieces, axis}).tensor()}, given[0], given[1], 0, 0, {}, {});
}

/// Element `position` of a row of bytes in which each holds several, the first in its lowest bits.
Expr unpackedAt(const Array& bytes, Indices row, const Index& position, int64_t bits) {
  if (bytes.dtype() != DType::UInt8 || (bits != 2 && bits != 4 && bits != 8))
    fail("cannot unpack {} bits from {}", bits, name(bytes.dtype()));
  const int64_t each = 8 / bits;
  row.push_back(position / each);
  const Expr byte = cast(bytes.load(std::move(row)), DType::Int32);
  if (each == 1) return byte;
  return apply(Op::ShiftRight, byte, indexValue(position % each * bits, DType::Int32)) & ((1 << bits) - 1);
}

/// The same along a whole last dimension, of which `count` elements are meant.
Array unpackRows(const Array& bytes, int64_t count, int64_t bits) {
  if (bits < 1 || count > bytes.size(bytes.axis(-1)) * 8 / bits)
    fail("{} does not hold rows of {} elements of {} bits", str(bytes.shape()), count, bits);
  return bytes.make(append(dropLast(bytes.shape(), 1), {count}),
                    [&](const Indices& at) { return unpackedAt(bytes, dropLast(at, 1), at.back(), bits); });
}

Array unpackTensor(const Array& bytes, const Shape& shape, int64_t bits, DType dtype) {
  const Array values = unpackRows(bytes, numel(shape), bits);
  const int64_t sign = dtype == DType::Int8 ? 1 << (bits - 1) : 0;
  return values
      .with(mapElements(
          values, [&](const Expr& value) { return cast(sign == 0 ? value : (value ^ sign) - sign, dtype); }))
      .reshape(shape);
}

/// Zero points that are packed like their weights, or by default the middle of the range.
Array blockZeros(const Array& scales, const MaybeArray& zeros, int64_t bits) {
  if (!zeros) return scales("new_full", Shape(), int64_t{1} << (bits - 1));
  if (zeros.dtype() != DType::UInt8) return zeros.reshape(scales.shape());
  return unpackRows(zeros.reshape(append(dropLast(scales.shape(), 1), {-1})), scales.size(-1), bits);
}

Array multiplyByBlocks(const Array& a, const Array& b, const Array& givenScales, const MaybeArray& zeros,
                       const MaybeArray& groups, const MaybeArray& bias, int64_t depth, int64_t columns,
                       int64_t bits, int64_t block) {
  if (groups) fail("g_idx is not supported");
  if (block < 1) fail("block_size must be positive, not {}", block);
  const Array codes = unpackRows(b.reshape({columns, -1}), depth, bits);
  const Array scales = givenScales.reshape({columns, ceilDivide(depth, block)});
  return a("linear", dequantize(codes, scales, blockZeros(scales, zeros, bits), 1, block, a.dtype()), bias);
}

Array gatherBlocks(Array codes, const Array& positions, const Array& scales, MaybeArray zeros,
                   int64_t gatherAxis, int64_t axis, int64_t block, int64_t bits,
                   std::optional<bool> isUnpacked) {
  if (!isUnpacked.value_or(false)) {
    codes = unpackRows(codes, codes.size(codes.axis(-1)) * 8 / std::max<int64_t>(bits, 1), bits);
    scales.requireRank(codes.rank());
    zeros = blockZeros(scales, zeros, bits);
  }
  return dequantize(codes, scales, zeros, axis, block, {})("onnx::Gather", positions, gatherAxis);
}

}  // namespace

void defineQuantization(Registrar& registrar) {
  define(registrar, "CastMatMulInteger", castProduct);
  define(registrar, "ConvCentred", convolveCentred);
  define(registrar, "ConvDequantized", convolveDequantized);
  define(registrar, "ConvInteger", convolveIntegers);
  define(registrar, "Dequantize", dequantize);
  define(registrar, "DynamicMatMul", multiplyDynamically);
  define(registrar, "DynamicQuantize", quantizeDynamically);
  define(registrar, "GatherBlockQuantized", gatherBlocks);
  define(registrar, "GemmDequantized", gemmDequantized);
  define(registrar, "MatMulCentred", multiplyCentred);
  define(registrar, "MatMulDequantized", multiplyDequantized);
  define(registrar, "MatMulInteger", multiplyIntegers);
  define(registrar, "MatMulNBits", multiplyByBlocks);
  define(registrar, "QGemm", quantizedGemm);
  define(registrar, "QLinearConcat", quantizedConcat);
  define(registrar, "Quantize", quantize);
  define(registrar, "Requantize", requantize);
  define(registrar, "UnpackTensor", unpackTensor);
}

}  // namespace frit::onnx_nodes
