// Runs an attention one band of queries at a time, so that its scores never leave the cache.
// needs: isa/processor.h
// needs: run/product.h

namespace frit::run {

/// Masked keys are looked for in steps of this many.
constexpr i64 kProbedKeys = 32;
/// With fewer queries, as a decoder has, the time goes into reading keys and values from memory.
constexpr i64 kManyQueries = 8;

/// One thread's way through a product. It packs each right matrix once, for all the bands that use it. A band
/// counts the rows of all matrices of the batch.
class BandProduct {
 public:
  BandProduct(Context& c, const Gemm& gemm, i64 panelsAt)
      : c_(c), gemm_(gemm), panels_(c.scratch + panelsAt) {}

  Gemm::Tile tileOf(Span band, Span columns) const {
    const i64 top = band.begin % gemm_.rows;
    return {band.begin / gemm_.rows, {top, top + band.size()}, columns, isPacked() ? panels_ : nullptr};
  }

  /// It prefetches what it will pack for the band that is `coming`, if any.
  void run(Span band, Span columns, i64 depth, Span coming) {
    pack(band);
    FetchList next;
    const Gemm::Tile later = tileOf(coming, {0, gemm_.columns});
    if (coming.size() > 0) gemm_.left.list(c_, later.matrix, later.rows, {0, gemm_.depth}, next);
    if (coming.size() > 0 && later.matrix != packed_)
      gemm_.right.list(c_, later.matrix, later.columns, {0, gemm_.depth}, next);
    for (i64 left = 0; left < columns.end; left += gemm_.tileColumns) {
      Gemm::Tile tile = tileOf(band, columns.piece(left, gemm_.tileColumns));
      tile.depthEnd = depth;
      tile.continues = left > 0;
      gemm_.computeTile(c_, tile, next);
      next.clear();
    }
  }

  /// Whether the band's right matrix is finite. It must be packed in panels.
  bool isFinite(Span band) {
    pack(band);
    if (finite_ < 0)
      finite_ = gemm_.core.narrow              ? pairsAreFinite()
                : gemm_.core.elementBytes == 4 ? allFinite<float>()
                                               : allFinite<double>();
    return finite_ != 0;
  }

 private:
  bool isPacked() const { return !gemm_.dots && !gemm_.streams; }

  bool pairsAreFinite() const {
    constexpr unsigned short kExponent = 0x7f80;
    int all = 1;
    for (i64 k = 0; k < gemm_.panelBytes() / 2; ++k)
      all &= (reinterpret_cast<const unsigned short*>(panels_)[k] & kExponent) != kExponent;
    return all != 0;
  }

  template <class T>
  bool allFinite() const {
    const i64 count = padTo(gemm_.columns, gemm_.core.lanes) * gemm_.depth;
    int all = 1;
    for (i64 k = 0; k < count; ++k) all &= reinterpret_cast<const T*>(panels_)[k] * 0 == 0;
    return all != 0;
  }

  void pack(Span band) {
    const i64 matrix = band.begin / gemm_.rows;
    if (!isPacked() || packed_ == matrix) return;
    packed_ = matrix, finite_ = -1;
    const Span all{0, gemm_.columns}, depth{0, gemm_.depth};
    if (gemm_.rows >= kManyQueries) return gemm_.core.pack(c_, gemm_.right, matrix, all, depth, panels_);
    // Transposing would wait for each line in turn.
    for (i64 first = 0; first < all.end; first += gemm_.core.panelWidth) {
      const Span part = all.piece(first, gemm_.core.panelWidth);
      FetchList list;
      gemm_.right.list(c_, matrix, part, depth, list);
      Lookahead lookahead = list.spread(0);
      while (lookahead.fetch()) {
      }
      gemm_.core.pack(c_, gemm_.right, matrix, part, depth,
                      panels_ + first * gemm_.core.columnBytes(depth.end));
    }
  }

  Context& c_;
  const Gemm& gemm_;
  char* panels_;
  i64 packed_ = -1;
  int finite_ = -1;
};

/// A task is a band.
struct Attention {
  Gemm scores;
  TileKernel weights;
  Gemm values;
  i64 queries = 1;  ///< How many rows in a row share their keys and their values.
  i64 keys = 1, bandRows = 1;
  i64 bandAt[2] = {}, rowBytes[2] = {};  ///< Of the scores and of their weights.
  i64 panelsAt[2] = {};                  ///< Of the keys and of the values.
  BandBases::Room bases;
  bool isSoftmax =
      false;          ///< Then weights below the normal range, which any mask of -100 makes, may be zero.
  List<char> masked;  ///< A run of masked scores. Empty if none may be skipped.

  Span bandOf(i64 task) const {
    const i64 bands = pieces(queries, bandRows), top = task / bands * queries;
    return Span{0, top + queries}.piece(top + task % bands * bandRows, bandRows);
  }

  void run(Context& c, Span tasks) const {
    const BandBases own(c, bases);
    BandProduct first(c, scores, panelsAt[0]), second(c, values, panelsAt[1]);
    for (i64 task = tasks.begin; c.takes(task, tasks); ++task) {
      const Span band = bandOf(task), coming = task + 1 < tasks.end ? bandOf(task + 1) : Span{};
      for (int k = 0; k < 2; ++k) own.place(k, bandAt[k], band.begin * rowBytes[k]);
      // A weight of 0 would still turn a value that is not finite into NaN.
      i64 seen = masked.count == 0 ? keys : findSeenKeys(c, band, first);
      if (seen < keys && !second.isFinite(band)) seen = keys;
      c.shortenedBands += seen < keys;
      const i64 used = least(seen + 1, keys);  // One masked key stands for all.
      first.run(band, {0, seen}, scores.depth, coming);
      {
        const FlushToZero flush(isSoftmax);
        weights.run(c, 0, band, {0, used});
      }
      second.run(band, {0, values.columns}, used, coming);
    }
  }

  /// Returns a key from which on all of the band's scores are masked, and stores those scores. It finds them
  /// by running the epilogue as if every sum were NaN.
  i64 findSeenKeys(Context& c, Span band, const BandProduct& product) const {
    const i64 bytes = rowBytes[0] / keys, step = least(kProbedKeys, scores.tileColumns);
    char* const sums = c.scratch + scores.sumsAt;
    __builtin_memset(sums, 0xff, step * scores.core.elementBytes);
    for (i64 first = (keys - 1) / step * step; first >= 0; first -= step) {
      const Gemm::Tile tile = product.tileOf(band, Span{0, keys}.piece(first, step));
      for (i64 row = 1; first + step >= keys && row < band.size(); ++row)
        __builtin_memcpy(sums + row * scores.sumStride() * scores.core.elementBytes, sums,
                         step * scores.core.elementBytes);
      scores.epilogue.run(c, tile.matrix, tile.rows, tile.columns, sums, scores.sumStride());
      for (i64 row = band.size(); row-- > 0;) {
        const char* const stored = c.scratch + bandAt[0] + row * rowBytes[0] + first * bytes;
        if (__builtin_memcmp(stored, c.at(masked), tile.columns.size() * bytes) != 0) return tile.columns.end;
      }
    }
    return 0;
  }
};

}  // namespace frit::run
