// The exact operations agree with the interpreter's definitions, in every bit.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cstring>
#include <functional>

#include "expr/op.h"
#include "prelude/builds.h"

namespace frit::test {
namespace {

constexpr int64_t kExactSamples = 8192;
constexpr DType kNumberTypes[] = {DType::Int32, DType::Int64, DType::Float32, DType::Float64};

/// Whether `result` is right at `index`, when vectors have `lanes` lanes.
using Judge = std::function<bool(int64_t index, int lanes, Scalar result)>;

void checkProbe(const std::string& name, const Column& a, const Column& b, DType dtype,
                const Judge& isRight) {
  for (const ProbeBuild& build : probeBuilds()) {
    for (const Width width : {Width::Single, Width::Half, Width::Whole}) {
      const int lanes = build.lanes(width, std::max(elementSize(a.dtype()), elementSize(dtype)));
      const Column results = runProbe(build, name, width, a, b, dtype);
      int64_t index = 0;
      while (index < a.count() && isRight(index, lanes, results[index])) ++index;
      CHECK_MESSAGE(index == a.count(),
                    fmt::format("{}, {} lanes, {}: {:#x} and {:#x} give {:#x}", name, lanes, build.name,
                                a[index].bits, b[index].bits, results[index].bits));
    }
  }
}

void checkOp(Op op, DType dtype) {
  const auto operands = sampleOperands(dtype, kExactSamples);
  const Column& a = operands.first;
  const Column& b = operands.second;
  const bool eitherZero = isFloating(dtype) && (op == Op::Min || op == Op::Max);
  checkProbe(fmt::format("{} {}", facts(op).name, elementName(dtype)), a, b, dtype,
             [&](int64_t i, int, Scalar result) {
               if (eitherZero && a[i].real() == b[i].real()) return result == a[i] || result == b[i];
               return sameValue(dtype, result, evaluate(op, dtype, a[i], b[i]));
             });
}

void checkConversion(const Column& from, DType to) {
  checkProbe(fmt::format("convert {} {}", elementName(from.dtype()), elementName(to)), from, from, to,
             [&](int64_t i, int, Scalar result) {
               return sameValue(to, result, convert(from[i], from.dtype(), to));
             });
}

/// Each bit pattern of a type of one or two bytes.
Column everyValue(DType dtype) {
  const int64_t size = elementSize(dtype);
  Column column(dtype, int64_t{1} << (8 * size));
  for (int64_t i = 0; i < column.count(); ++i) std::memcpy(column.data() + i * size, &i, size);
  return column;
}

TEST_CASE("arithmetic is exact") {
  for (const DType dtype : kNumberTypes) {
    for (const Op op : {Op::Neg, Op::Abs, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem, Op::Min, Op::Max}) {
      checkOp(op, dtype);
    }
    if (isFloating(dtype)) {
      for (const Op op : {Op::Sqrt, Op::Floor, Op::Ceil, Op::Round, Op::Trunc, Op::CopySign})
        checkOp(op, dtype);
    } else {
      for (const Op op : {Op::Not, Op::ShiftLeft, Op::ShiftRight, Op::Pow}) checkOp(op, dtype);
    }
  }
}

TEST_CASE("fma rounds once or twice") {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const auto operands = sampleOperands(dtype, kExactSamples);
    const Column& a = operands.first;
    const Column& b = operands.second;
    checkProbe("fma " + elementName(dtype), a, b, dtype, [&](int64_t i, int, Scalar result) {
      return sameValue(dtype, result, evaluate(Op::Fma, dtype, a[i], b[i], a[i])) ||
             sameValue(dtype, result, evaluate(Op::Add, dtype, evaluate(Op::Mul, dtype, a[i], b[i]), a[i]));
    });
  }
}

TEST_CASE("conversions round, truncate and wrap") {
  for (const DType from : kNumberTypes) {
    const Column values = sampleOperands(from, kExactSamples).first;
    for (const DType to : kNumberTypes) {
      if (to != from) checkConversion(values, to);
    }
  }
  for (const DType narrow : {DType::UInt8, DType::Int8, DType::Int16, DType::Float16, DType::BFloat16}) {
    checkConversion(sampleOperands(computeType(narrow), 4 * kExactSamples).first, narrow);
    checkConversion(everyValue(narrow), computeType(narrow));
  }
}

TEST_CASE("any byte but 0 loads as true") {
  const Column bytes = everyValue(DType::UInt8);
  checkProbe("convert b8 i32", bytes, bytes, DType::Int32, [](int64_t i, int lanes, Scalar result) {
    return result.integer() == (i == 0 ? 0 : lanes == 1 ? 1 : -1);
  });
}

TEST_CASE("masks choose lanes, and lanes combine in a fixed order") {
  for (const DType dtype : kNumberTypes) {
    const auto operands = sampleOperands(dtype, kExactSamples);
    const Column& a = operands.first;
    const Column& b = operands.second;
    const auto isLess = [&](int64_t i) { return evaluate(Op::Lt, dtype, a[i], b[i]).integer() != 0; };

    checkProbe("chooseLess " + elementName(dtype), a, b, dtype, [&](int64_t i, int, Scalar result) {
      return sameValue(dtype, result, isLess(i) ? a[i] : b[i]);
    });

    checkProbe("anyLess " + elementName(dtype), a, b, dtype, [&](int64_t i, int lanes, Scalar result) {
      bool found = false;
      for (int lane = 0; lane < lanes; ++lane) found = found || isLess(i - i % lanes + lane);
      return result == convert({found ? i % lanes + 1 : 0}, DType::Int64, dtype);
    });

    checkProbe("sum " + elementName(dtype), a, b, dtype, [&](int64_t i, int lanes, Scalar result) {
      Scalar sums[16];
      for (int lane = 0; lane < lanes; ++lane) sums[lane] = a[i - i % lanes + lane];
      for (int half = lanes / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < half; ++lane)
          sums[lane] = evaluate(Op::Add, dtype, sums[lane], sums[lane + half]);
      }
      return sameValue(dtype, result, sums[0]);
    });
  }
}

}  // namespace
}  // namespace frit::test
