// Runs a depthwise convolution, with its channels in the lanes.
// needs: run/product.h

namespace frit::run {

/// A product that computes the image, one band of its rows at a time. A row is a pixel.
struct Expansion {
  List<Product> product;  ///< Empty if the image is in memory.
  BandBases::Room bases;
  i64 bandAt = 0, rowBytes = 0;

  /// Replaces the rows that the band holds. Those that it has already are not computed again.
  void advance(Context& c, const BandBases& own, Span held, Span wanted) const {
    const Gemm& gemm = c.at(product)->gemm;
    const i64 kept = held.begin <= wanted.begin ? most(least(held.end, wanted.end) - wanted.begin, 0) : 0;
    char* const band = c.scratch + bandAt;
    if (kept > 0) __builtin_memmove(band, band + (wanted.begin - held.begin) * rowBytes, kept * rowBytes);
    own.place(0, bandAt, wanted.begin * rowBytes);
    for (i64 top = wanted.begin + kept; top < wanted.end; top += gemm.tileRows) {
      for (i64 left = 0; left < gemm.columns; left += gemm.tileColumns) {
        FetchList none;
        gemm.computeTile(c,
                         {.rows = wanted.piece(top, gemm.tileRows),
                          .columns = Span{0, gemm.columns}.piece(left, gemm.tileColumns),
                          .panels = c.at(c.at(product)->panels),
                          .continues = left > 0},
                         none);
      }
    }
  }
};

/// A task is a tile: some lines, columns and channels of one image.
struct Depthwise {
  /// Tap t of result r reads pixel r * stride + t * dilation.
  struct Side {
    i64 results, taps, stride, dilation;
    i64 tile;  ///< The results in a tile.

    Span pixelsOf(Span part) const {
      return {part.begin * stride, (part.end - 1) * stride + (taps - 1) * dilation + 1};
    }
  };

  Image image;
  Side down{}, across{};
  Matrix filter;
  Place weights;  ///< One panel of all channels, if that was prepared.
  i64 kernel = 0;
  TileKernel epilogue;
  i64 channels = 1, group = 1;  ///< A tile has a group of channels, which is whole vectors.
  i64 weightStride = 0, weightsAt = 0, sumsAt = 0;
  i64 sumLines = 1;  ///< How many lines go to the epilogue at a time.
  Expansion expansion;

  /// The rows of the expansion that some lines of results read.
  Span rowsOf(const Context& c, i64 number, Span lines) const {
    const Span pixels = down.pixelsOf(lines);
    const Span ys{most(pixels.begin, image.lines.begin), least(pixels.end, image.lines.end)};
    if (ys.size() <= 0) return {};
    const Matrix& matrix = image.matrix;
    const i64 first = matrix.place.offset / matrix.elementBytes + matrix.batch.offsetOf(c, number) +
                      (ys.begin - image.lines.begin) * image.lineStride;
    return {first / channels, (first + (ys.size() - 1) * image.lineStride) / channels + image.columns.size()};
  }

  void run(Context& c, Span tasks) const {
    const BandBases own(c, expansion.bases);
    Span held;
    for (i64 task = tasks.begin; c.takes(task, tasks); ++task) {
      i64 rest = task;
      const auto take = [&](i64 extent, i64 length) {
        const i64 count = pieces(extent, length), digit = rest % count;
        rest /= count;
        return Span{0, extent}.piece(digit * length, length);
      };
      const Span part = take(channels, group), columns = take(across.results, across.tile);
      const Span lines = take(down.results, down.tile);
      const Span wanted = expansion.product.count > 0 ? rowsOf(c, rest, lines) : held;
      if (wanted.begin != held.begin || wanted.end != held.end) expansion.advance(c, own, held, wanted);
      held = wanted;
      runTile(c, rest, lines, columns, part);
    }
  }

  void runTile(Context& c, i64 number, Span lines, Span columns, Span part) const {
    const i64 bytes = image.matrix.packedBytes;
    if (!weights) filter.packLines(c, 0, part, {0, down.taps * across.taps}, c.scratch + weightsAt, group);
    DepthwiseTile tile{image.window(c, number, down.pixelsOf(lines), across.pixelsOf(columns), part),
                       weights ? c.at(weights) + part.begin * bytes : c.scratch + weightsAt,
                       weightStride,
                       down.taps,
                       down.stride,
                       down.dilation,
                       across.taps,
                       across.dilation,
                       c.scratch + sumsAt,
                       group,
                       0,
                       0,
                       columns.size(),
                       part.size()};
    // Whole lines are one run of results.
    const i64 height = columns.size() == across.results ? sumLines : 1;
    for (i64 line = lines.begin; line < lines.end; line += height) {
      tile.firstLine = line - lines.begin;
      tile.lines = least(height, lines.end - line);
      const i64 first = line * across.results + columns.begin;
      const Span results{first, first + tile.lines * columns.size()};
      const Finish finish = epilogue.asFinish(c, number, results, part);
      tile.finish = finish.to != nullptr ? &finish : nullptr;
      c.kernel<DepthwiseFunction>(kernel)(tile);
      if (finish.to == nullptr) epilogue.run(c, number, results, part, c.scratch + sumsAt, group);
    }
  }
};

}  // namespace frit::run
