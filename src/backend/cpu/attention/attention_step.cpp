#include "backend/cpu/attention/attention_step.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/gemm/narrow.h"
#include "contraction/masking.h"

namespace frit::cpu {
namespace {

/// Scores in a band, so that it shares the second-level cache with the keys and values. Long rows overflow
/// that cache anyway, and then more of them make better use of each key.
constexpr int64_t kBandScores = 12288;
constexpr int64_t kLongRow = 1024;
constexpr int64_t kMaxBandRows = 96;
/// Masked keys are looked for only in rows of several steps of that search.
constexpr int64_t kMinProbedRow = 4 * run::kProbedKeys;
/// Reading a key takes about as long as multiplying it with so many queries.
constexpr int64_t kReadingQueries = 16;

/// Whether the kernel takes exponentials and nothing that would magnify a tiny one, and stores only the
/// weights, in its last pass.
bool isSoftmax(const FusedKernel& rows) {
  const auto count = [&](Op op) { return std::ranges::count(rows.code, op, &Instruction::op); };
  const auto isOther = [](const Instruction& each) {
    return (each.op > Op::Exp && each.op <= Op::Gelu) || each.op == Op::Pow || each.op == Op::Sqrt;
  };
  const std::vector<int> passes = passesBefore(rows.code);
  return count(Op::Exp) > 0 && count(Op::Store) == 1 &&
         std::ranges::count(rows.code, Op::Max, &Instruction::combine) == 1 &&
         std::ranges::none_of(rows.code, isOther) && passes.back() == std::ranges::max(passes);
}

/// Describes the scores' product (0) or the values' (1).
run::Gemm describeSide(const Product& product, const run::Core& core, int side, run::Attention& step,
                       PlanWriter& writer) {
  Blocking blocking = chooseBlocking(product, core, !prefersDots(product, writer), 1, writer);
  blocking.rows = step.bandRows;
  const bool hasFew = step.queries < run::kManyQueries;
  blocking.streams =
      hasFew && !blocking.dots && !isOnTiles(core) && hasEvenLines(product, product.factors[1]);
  run::Gemm gemm = describeGemm(product, core, blocking, false, writer);
  gemm.right.isLarge |= hasFew;
  step.panelsAt[side] = writer.scratch(gemm.panelBytes());
  return gemm;
}

}  // namespace

Method addAttentionStep(std::span<const FusedKernel, 3> kernels, PlanWriter& writer) {
  const FusedKernel& rows = kernels[1];
  const Attention attention = asAttention(kernels[0], rows, kernels[2]).value();
  run::Attention step{.queries = attention.queries(), .keys = rows.extents.back()};
  const auto coreOf = [&](const Product& product) {
    const std::optional<run::Core> narrow = chooseNarrowCore(product, step.queries, writer);
    if (narrow && narrow->narrow.encoding == Encoding::Pairs) return *narrow;
    return chooseCore(product, step.queries, product.count(product.depth),
                      product.count(product.factors[1].axes), writer);
  };
  const std::array cores{coreOf(attention.scores), coreOf(attention.values)};
  const int64_t most = step.keys >= kLongRow
                           ? kMaxBandRows
                           : std::clamp(kBandScores / step.keys, kMaxBandRows / 4, kMaxBandRows);
  step.bandRows = evenPiece(step.queries, most, std::max(cores[0].rowUnit, cores[1].rowUnit));
  step.scores = describeSide(attention.scores, cores[0], 0, step, writer);
  step.values = describeSide(attention.values, cores[1], 1, step, writer);
  AxisList queries(rows.parallelAxes);
  std::iota(queries.begin(), queries.end(), 0);
  step.weights = describeTileKernel(
      rows, {{}, queries, {static_cast<int>(queries.size())}, step.bandRows, step.keys}, writer);
  step.isSoftmax = isSoftmax(rows);
  for (const int band : {0, 1}) {
    step.rowBytes[band] =
        step.keys * elementSize(writer.job.schedule.buffers[attention.handed.at(band)].dtype);
    const bool overwrites = band == 1 && step.isSoftmax && step.rowBytes[0] == step.rowBytes[1];
    step.bandAt[band] = overwrites ? step.bandAt[0] : writer.scratch(step.bandRows * step.rowBytes[band]);
  }
  step.bases = writer.roomForBases();

  // With few queries, showing that the hidden values are finite takes as long as multiplying them.
  if (step.queries >= run::kManyQueries && step.keys >= kMinProbedRow && !step.values.dots &&
      maySkipMasked(attention, rows)) {
    const DType stored = writer.job.schedule.buffers[attention.handed[0]].dtype;
    std::vector<char> masked(run::kProbedKeys * elementSize(stored));
    for (int64_t key = 0; key < run::kProbedKeys; ++key)
      writeElement(masked.data(), stored, key, lowest(stored));
    step.masked = writer.list(masked);
  }
  const int64_t products = (numel(attention.scores.extents) + numel(attention.values.extents)) /
                           step.queries * std::max(step.queries, kReadingQueries);
  writer.addStep(run::Step::Attention, step,
                 {0, rows.parallelSize() / step.queries * ceilDivide(step.queries, step.bandRows)},
                 products >= kMinParallelProducts);
  return {cores[0].narrow || cores[1].narrow ? "attention, bf16" : "attention", nullptr, "cpu::attention"};
}

}  // namespace frit::cpu
