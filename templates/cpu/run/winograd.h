// Runs a Winograd convolution. gemm/blocks.h explains the method.
// needs: run/product.h

namespace frit::run {

/// A task is a block of tiles with one share of the filters.
struct Winograd {
  Core core;
  Image image;
  Matrix weights;  ///< As they are stored, for results that must be summed the plain way.
  i64 channelStride = 0, weightStrides[4] = {};
  Place panels;
  TileKernel epilogue;
  i64 transform = 0, side = 2;
  i64 height = 1, width = 1, channels = 1, filters = 1;  ///< The first two are those of the results.
  i64 tiles = 1, blocks = 1, shares = 1, blockTiles = 1, blockDepth = 1;
  i64 patchesAt = 0, sumsAt = 0, resultsAt = 0;

  i64 matrices() const { return winogradMatrices(side); }
  // The odd vectors keep rows and matrices in different cache sets.
  i64 patchRow() const { return padTo(channels, 2 * core.lanes) + core.lanes; }
  i64 patchMatrix() const { return blockTiles * patchRow() + core.lanes; }
  i64 sumMatrix() const { return padTo(blockTiles, core.rowUnit) * core.panelWidth + core.lanes; }

  /// Calls `visit(image, y, x, tile, count)` for each run of tiles that lie side by side. It starts at the
  /// result (y, x), and at number `tile` of the block.
  template <class Visit>
  void forEachRun(Span block, const Visit& visit) const {
    const i64 across = pieces(width, side), down = pieces(height, side);
    for (i64 tile = block.begin, count = 0; tile < block.end; tile += count) {
      count = least(across - tile % across, block.end - tile);
      visit(tile / across / down, tile / across % down * side, tile % across * side, tile - block.begin,
            count);
    }
  }

  Span blockOf(i64 task) const { return evenPart(tiles, core.rowUnit, task / shares, blocks); }
  Span shareOf(i64 task) const { return evenPart(filters, core.panelWidth, task % shares, shares); }

  void run(Context& c, Span tasks) const {
    for (i64 task = tasks.begin; c.takes(task, tasks); ++task) {
      const Span block = blockOf(task), share = shareOf(task);
      if (task == tasks.begin || task % shares == 0) transformPatches(c, block);
      for (i64 first = share.begin; first < share.end; first += core.panelWidth) {
        const Span part = share.piece(first, core.panelWidth);
        multiply(c, block, part, part.end < share.end ? part.end : shareOf(task + 1).begin);
        transformSums(c, block, part);
      }
    }
  }

  void transformPatches(Context& c, Span block) const {
    forEachRun(block, [&](i64 number, i64 y, i64 x, i64 tile, i64 count) {
      const WinogradPatches patches{
          image.window(c, number, {y, y + side + 2}, {x, x + side * count + 2}, {0, channels}),
          count,
          channels,
          c.scratch + patchesAt + tile * patchRow() * core.elementBytes,
          patchRow(),
          patchMatrix()};
      c.kernel<WinogradFunction>(transform)(WinogradPart::Patches, &patches);
    });
  }

  /// While it multiplies one of the matrices, it fetches the next. After the last comes the filter
  /// `coming`.
  void multiply(Context& c, Span block, Span part, i64 coming) const {
    const i64 column = channels * core.elementBytes, bytes = padTo(part.size(), core.lanes) * column;
    const auto filtersOf = [&](i64 filter) { return c.at(panels) + filter * matrices() * column; };
    i64 offsets[kMaxPositions];
    for (i64 tile = 0; tile < block.size(); ++tile) offsets[tile] = tile * patchRow();
    for (i64 matrix = 0; matrix < matrices(); ++matrix) {
      const char* const right = filtersOf(part.begin) + matrix * bytes;
      FetchList list;
      if (weights.isLarge)
        list.add({matrix + 1 < matrices() ? right + bytes : filtersOf(coming), 0, 1, bytes});
      Lookahead lookahead = list.spread(block.size() * part.size() * channels);
      for (i64 step = 0; step < channels; step += blockDepth) {
        DepthRun runs[kMaxPositions / kRunDepth + 1];
        i64 length = 0;
        const i64 depth = least(channels - step, blockDepth);
        c.kernel<MultiplyFunction>(core.multiply)(
            {.left = c.scratch + patchesAt + matrix * patchMatrix() * core.elementBytes,
             .rows = {block.size(), offsets},
             .runs = runs,
             .runsEnd = addRun(runs, {step, depth}, length),
             .right = core.panels(right, 0, part.size(), channels, step),
             .columns = part.size(),
             .depth = depth,
             .sums = c.scratch + sumsAt + matrix * sumMatrix() * core.elementBytes,
             .sumStride = core.panelWidth,
             .adds = step > 0,
             .lookahead = &lookahead,
             .scratch = c.scratch + core.scratchAt});
      }
    }
  }

  void transformSums(Context& c, Span block, Span part) const {
    forEachRun(block, [&](i64 number, i64 y, i64 x, i64 tile, i64 count) {
      const i64 lines = least(side, height - y), columns = least(side * count, width - x);
      char* const results = c.scratch + resultsAt;
      const i64 origin =
          (y - image.lines.begin) * image.lineStride + (x - image.columns.begin) * image.pixelStride;
      const WinogradSums sums{c.scratch + sumsAt + tile * core.panelWidth * core.elementBytes,
                              sumMatrix(),
                              lines,
                              columns,
                              part.size(),
                              results,
                              {image.matrix.start(c, number) + origin * image.matrix.elementBytes,
                               image.lineStride, image.pixelStride, image.lines.begin - y,
                               image.lines.end - y, image.columns.begin - x, image.columns.size()},
                              channels,
                              channelStride,
                              weights.start(c, 0) + part.begin * weightStrides[0] * weights.elementBytes,
                              weightStrides};
      c.kernel<WinogradFunction>(transform)(WinogradPart::Sums, &sums);
      const i64 together = columns == width ? lines : 1;  // Whole lines are one run of results.
      for (i64 line = 0; line < lines; line += together) {
        const i64 first = (number * height + y + line) * width + x;
        epilogue.run(c, 0, {first, first + together * columns}, part,
                     results + line * columns * core.panelWidth * core.elementBytes, core.panelWidth);
      }
    });
  }
};

}  // namespace frit::run
