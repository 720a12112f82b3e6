#include "backend/cpu/attention/attention_step.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>

#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"
#include "base/counters.h"
#include "contraction/masking.h"

namespace frit::cpu {
namespace {

/// Scores in a band, so that it shares the second-level cache with the keys and values. Long rows overflow
/// that cache anyway, and then more of them make better use of each key.
constexpr int64_t kBandScores = 12288;
constexpr int64_t kLongRow = 1024;
constexpr int64_t kMaxBandRows = 96;
/// Masked keys are looked for in steps of this many, and only in rows of several such steps.
constexpr int64_t kProbedKeys = 32;
constexpr int64_t kMinProbedRow = 4 * kProbedKeys;

int64_t queriesOf(const Product& product) { return product.count(product.factors[0].axes); }

int64_t chooseBandRows(int64_t queries, int64_t keys) {
  const int64_t most =
      keys >= kLongRow ? kMaxBandRows : std::clamp(kBandScores / keys, kMaxBandRows / 4, kMaxBandRows);
  return evenPiece(queries, most, kTileRows);
}

TileKernel::Layout rowLayout(const FusedKernel& kernel, int64_t bandRows) {
  AxisList rows(kernel.parallelAxes);
  std::iota(rows.begin(), rows.end(), 0);
  return {.rows = rows,
          .columns = {static_cast<int>(rows.size())},
          .maxRows = bandRows,
          .maxColumns = kernel.extents.back()};
}

template <class T>
bool allFinite(const char* start, int64_t bytes) {
  const T* const first = reinterpret_cast<const T*>(start);
  return std::all_of(first, first + bytes / sizeof(T), [](T element) { return std::isfinite(element); });
}

/// One thread's way through a product. It packs each right matrix once, for all the bands that use it. A band
/// counts the rows of all matrices of the batch.
class BandProduct {
 public:
  BandProduct(const Gemm& gemm, char* panels) : gemm_(gemm), panels_(gemm.blocking.dots ? nullptr : panels) {}

  Gemm::Tile tileOf(Range band, Range columns) const {
    const auto [batch, top] = std::div(band.begin, gemm_.rows.size());
    return {.batch = batch, .rows = {top, top + band.size()}, .columns = columns, .panels = panels_};
  }

  void run(char* const* bases, Range band, Range columns, int64_t depth, char* scratch) {
    pack(bases, band);
    for (int64_t left = 0; left < columns.end; left += gemm_.blocking.columns) {
      Gemm::Tile tile = tileOf(band, columns.piece(left, gemm_.blocking.columns));
      tile.depthEnd = depth;
      FetchList next;
      gemm_.computeTile(bases, tile, next, scratch);
    }
  }

  /// Whether the band's right matrix is finite. It must be packed in panels, whose gaps were cleared.
  bool isFinite(char* const* bases, Range band, DType dtype) {
    pack(bases, band);
    const auto check = dtype == DType::Float32 ? allFinite<float> : allFinite<double>;
    if (!isFinite_) isFinite_ = check(panels_, gemm_.panelBytes());
    return *isFinite_;
  }

 private:
  void pack(char* const* bases, Range band) {
    const int64_t batch = band.begin / gemm_.rows.size();
    if (panels_ == nullptr || packed_ == batch) return;
    gemm_.packRight(bases, packed_ = batch, panels_);
    isFinite_.reset();
  }

  const Gemm& gemm_;
  char* panels_;
  int64_t packed_ = -1;
  std::optional<bool> isFinite_;
};

class AttentionStep : public Step {
 public:
  AttentionStep(const Attention& attention, const FusedKernel& rows, StepContext& context)
      : queries_(std::gcd(queriesOf(attention.scores), queriesOf(attention.values))),
        keys_(rows.extents.back()),
        bandRows_(chooseBandRows(queries_, keys_)),
        tasks_(rows.parallelSize() / queries_ * ceilDivide(queries_, bandRows_)),
        baseCount_(kFirstArgumentBase + context.job.arguments.size()),
        parallel_(numel(attention.scores.extents) + numel(attention.values.extents) >= kMinParallelProducts),
        dtype_(attention.values.dtype),
        scores_(attention.scores, blockingOf(attention.scores, context.target), context),
        weights_(rows, rowLayout(rows, bandRows_), context),
        values_(attention.values, blockingOf(attention.values, context.target), context) {
    for (const int band : {0, 1})
      rowBytes_.at(band) = keys_ * elementSize(context.job.schedule.buffers[attention.handed.at(band)].dtype);
    const std::array sizes{bandRows_ * rowBytes_[0], bandRows_ * rowBytes_[1], scores_.panelBytes(),
                           values_.panelBytes(), std::max(scores_.scratchBytes(), values_.scratchBytes())};
    for (size_t part = 0; part < sizes.size(); ++part)
      starts_.at(part + 1) = starts_.at(part) + roundUp(sizes.at(part), 64);
    if (keys_ < kMinProbedRow || values_.blocking.dots || !maySkipMasked(attention, rows)) return;
    const DType stored = context.job.schedule.buffers[attention.handed[0]].dtype;
    masked_.resize(kProbedKeys * elementSize(stored));
    for (int64_t key = 0; key < kProbedKeys; ++key) writeElement(masked_.data(), stored, key, lowest(stored));
  }

  void run(char* const* bases) const override {
    static Counter& attentions = counter("cpu::attention");
    attentions.fetch_add(1, std::memory_order_relaxed);
    parallelFor(tasks_, parallel_, [&](int64_t begin, int64_t end) { runBands(bases, {begin, end}); });
  }

 private:
  /// The parts of a thread's memory.
  enum Part : uint8_t { Scores, Weights, KeyPanels, ValuePanels, Tiles, End };

  Blocking blockingOf(const Product& product, const HostTarget& target) const {
    Blocking blocking = chooseBlocking(product, target, 1);
    blocking.rows = bandRows_;
    return blocking;
  }

  void runBands(char* const* callBases, Range tasks) const {
    static Counter& shortened = counter("cpu::attention_bands_shortened");
    char* const memory = threadTiles(starts_[End]);
    thread_local std::vector<char*> threadBases;
    threadBases.assign(callBases, callBases + baseCount_);
    char** const bases = threadBases.data();
    BandProduct scores(scores_, memory + starts_[KeyPanels]);
    BandProduct values(values_, memory + starts_[ValuePanels]);
    if (!masked_.empty()) std::memset(memory + starts_[ValuePanels], 0, values_.panelBytes());
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const auto [matrix, number] = std::div(task, ceilDivide(queries_, bandRows_));
      const Range band =
          Range{0, (matrix + 1) * queries_}.piece(matrix * queries_ + number * bandRows_, bandRows_);
      // The kernels address the whole matrices, so those start as far before the band as it lies in them.
      for (const Part part : {Scores, Weights}) {
        const intptr_t start = reinterpret_cast<intptr_t>(memory + starts_.at(part));
        bases[kFirstBandBase + part] = reinterpret_cast<char*>(start - band.begin * rowBytes_.at(part));
      }
      // A weight of 0 would still turn a value that is not finite into NaN.
      int64_t seen = masked_.empty() ? keys_ : findSeenKeys(bases, band, scores, memory);
      if (seen < keys_ && !values.isFinite(bases, band, dtype_)) seen = keys_;
      if (seen < keys_) shortened.fetch_add(1, std::memory_order_relaxed);
      const int64_t used = std::min(seen + 1, keys_);  // One masked key stands for all.
      scores.run(bases, band, {0, seen}, scores_.depth.end, memory + starts_[Tiles]);
      weights_.run(bases, 0, band, {0, used}, nullptr);
      values.run(bases, band, values_.columns, used, memory + starts_[Tiles]);
    }
  }

  /// Returns a key from which on all of the band's scores are masked, and stores those scores.
  int64_t findSeenKeys(char* const* bases, Range band, const BandProduct& scores, char* memory) const {
    const int64_t bytes = rowBytes_[Scores] / keys_;
    const int64_t step = std::min(kProbedKeys, scores_.blocking.columns);
    for (int64_t first = (keys_ - 1) / step * step; first >= 0; first -= step) {
      const Range keys = scores_.columns.piece(first, step);
      scores_.runEpilogueOnNan(bases, scores.tileOf(band, keys), memory + starts_[Tiles]);
      for (int64_t row = band.size(); row-- > 0;) {
        const char* const stored = memory + starts_[Scores] + row * rowBytes_[Scores] + first * bytes;
        if (std::memcmp(stored, masked_.data(), keys.size() * bytes) != 0) return keys.end;
      }
    }
    return 0;
  }

  int64_t queries_;  ///< How many rows in a row share their keys and their values.
  int64_t keys_;
  int64_t bandRows_;
  int64_t tasks_;
  size_t baseCount_;
  bool parallel_;
  DType dtype_;               ///< Of the packed values.
  std::vector<char> masked_;  ///< A run of masked scores. Empty if none may be skipped.
  Gemm scores_;
  TileKernel weights_;
  Gemm values_;
  std::array<int64_t, 2> rowBytes_{};
  std::array<int64_t, End + 1> starts_{};
};

}  // namespace

std::unique_ptr<Step> makeAttentionStep(std::span<const FusedKernel, 3> kernels, StepContext& context) {
  return std::make_unique<AttentionStep>(asAttention(kernels[0], kernels[1], kernels[2]).value(), kernels[1],
                                         context);
}

}  // namespace frit::cpu
