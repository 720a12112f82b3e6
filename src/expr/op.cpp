#include "expr/op.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace frit {
namespace {

constexpr int kInline = 16;   // a polynomial in the prelude
constexpr int kLibrary = 40;  // a call to libmvec or libm

// clang-format off
constexpr std::array<OpFacts, static_cast<size_t>(Op::Le) + 1> kOpFacts{{
    {"constant", nullptr, 0}, {"parameter", nullptr, 0}, {"index", nullptr, 1}, {"load", nullptr, 0},
    {"carry", nullptr, 0}, {"store", nullptr, 0}, {"reduce", nullptr, 1},
    {"convert", nullptr, 1}, {"check", nullptr, 2}, {"select", nullptr, 1}, {"fma", nullptr, 1},
    {"neg", "-", 1}, {"abs", nullptr, 1}, {"bitNot", nullptr, 1}, {"sqrt", nullptr, 8},
    {"floor", nullptr, 1}, {"ceil", nullptr, 1}, {"round", nullptr, 1}, {"trunc", nullptr, 1},
    {"exp", nullptr, kInline}, {"exp2", nullptr, kLibrary}, {"expm1", nullptr, kLibrary},
    {"log", nullptr, kInline}, {"log2", nullptr, kLibrary}, {"log10", nullptr, kLibrary},
    {"log1p", nullptr, kLibrary}, {"sin", nullptr, kLibrary}, {"cos", nullptr, kLibrary},
    {"tan", nullptr, kLibrary}, {"asin", nullptr, kLibrary}, {"acos", nullptr, kLibrary},
    {"atan", nullptr, kLibrary}, {"sinh", nullptr, kLibrary}, {"cosh", nullptr, kLibrary},
    {"tanh", nullptr, kInline}, {"asinh", nullptr, kLibrary}, {"acosh", nullptr, kLibrary},
    {"atanh", nullptr, kLibrary}, {"erf", nullptr, kInline}, {"erfc", nullptr, kLibrary},
    {"lgamma", nullptr, kLibrary}, {"sigmoid", nullptr, kInline}, {"gelu", nullptr, kInline},
    {"add", "+", 1}, {"sub", "-", 1}, {"mul", "*", 1}, {"div", "/", 8}, {"rem", nullptr, kLibrary},
    {"min", nullptr, 1}, {"max", nullptr, 1}, {"pow", nullptr, kLibrary}, {"atan2", nullptr, kLibrary},
    {"hypot", nullptr, kLibrary}, {"copySign", nullptr, 1}, {"and", "&", 1}, {"or", "|", 1}, {"xor", "^", 1},
    {"shiftLeft", nullptr, 1}, {"shiftRight", nullptr, 1},
    {"eq", "==", 1}, {"ne", "!=", 1}, {"lt", "<", 1}, {"le", "<=", 1},
}};
// clang-format on

template <class T>
bool compare(Op op, T a, T b) {
  if (op == Op::Eq) return a == b;
  if (op == Op::Ne) return a != b;
  return op == Op::Lt ? a < b : a <= b;
}

// Rounding the double result to float32 is exact for + - * / and sqrt, and near enough for the rest.
double evaluateReal(Op op, double a, double b) {
  int sign = 0;
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Exp: return std::exp(a);
    case Op::Exp2: return std::exp2(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Lgamma: return lgamma_r(a, &sign);
    case Op::Sigmoid: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case Op::Gelu: return 0.5 * a * std::erfc(-a / std::numbers::sqrt2);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Min: return a < b || std::isnan(a) ? a : b;
    case Op::Max: return a > b || std::isnan(a) ? a : b;
    case Op::Pow: return std::pow(a, b);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Hypot: return std::hypot(a, b);
    case Op::CopySign: return std::copysign(a, b);
    default: fail("{} takes integers, not floats", facts(op).name);
  }
}

uint64_t integerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return result;
}

// Unsigned arithmetic wraps, and the caller wraps the result further to `width` bits.
uint64_t evaluateInteger(Op op, int64_t a, int64_t b, int64_t width) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool shiftsOut = b < 0 || b >= width;
  switch (op) {
    case Op::Neg: return -x;
    case Op::Abs: return a < 0 ? -x : x;
    case Op::Not: return ~x;
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return b == 0 || b == -1 ? x * y : a / b;
    case Op::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Pow: return integerPower(a, b);
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::ShiftLeft: return shiftsOut ? 0 : x << b;
    case Op::ShiftRight: return a >> (shiftsOut ? 63 : b);
    default: fail("{} takes floats, not integers", facts(op).name);
  }
}

}  // namespace

const OpFacts& facts(Op op) { return kOpFacts[static_cast<size_t>(op)]; }

Scalar evaluate(Op op, DType dtype, Scalar a, Scalar b, Scalar c) {
  if (op == Op::Select) return a.integer() != 0 ? b : c;
  if (isComparison(op)) {
    const bool holds =
        isFloating(dtype) ? compare(op, a.real(), b.real()) : compare(op, a.integer(), b.integer());
    return Scalar::ofInteger(holds ? 1 : 0);
  }
  if (op == Op::Fma && dtype == DType::Float32) {
    return Scalar::ofReal(
        std::fma(static_cast<float>(a.real()), static_cast<float>(b.real()), static_cast<float>(c.real())));
  }
  if (op == Op::Fma) return Scalar::ofReal(std::fma(a.real(), b.real(), c.real()));
  if (isFloating(dtype))
    return convert(Scalar::ofReal(evaluateReal(op, a.real(), b.real())), DType::Float64, dtype);
  const auto result =
      static_cast<int64_t>(evaluateInteger(op, a.integer(), b.integer(), 8 * elementSize(dtype)));
  if (dtype == DType::Bool) return Scalar::ofInteger(result & 1);
  return convert(Scalar::ofInteger(result), DType::Int64, dtype);
}

Scalar identity(Op combine, DType dtype) {
  if (combine == Op::Min) return highest(dtype);
  if (combine == Op::Max) return lowest(dtype);
  const int64_t value = combine == Op::And ? -1 : combine == Op::Mul ? 1 : 0;
  return convert(Scalar::ofInteger(value), DType::Int64, dtype);
}

}  // namespace frit
