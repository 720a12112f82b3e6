// Computes tiles of a matrix product, and runs its epilogue on each while it is in the cache.
// needs: run/narrow.h

namespace frit::run {

/// The kernel that multiplies, and the panels that it reads. A panel has all the depth for `panelWidth`
/// columns. The last is only as wide as it must be.
struct Core {
  i64 multiply = 0;
  i64 lanes = 1, panelWidth = 1;
  i64 rowUnit = 1;       ///< It takes so many rows at a time, and may write sums up to the next multiple.
  i64 stripRows = 1;     ///< How many rows one call of it should get.
  i64 elementBytes = 0;  ///< Of sums and panels.
  i64 depthUnit = 1, maxDepth = kMaxPositions;  ///< Of a block.
  i64 scratchAt = 0;
  bool finishes = false;  ///< It takes a Finish.
  Narrow narrow;          ///< If it is set, the panels are its bands.

  i64 columnBytes(i64 depth) const {
    return (narrow ? linesOfBand(narrow.encoding, depth) : depth) * elementBytes;
  }
  /// Tiles start at multiples of this.
  i64 columnUnit() const {
    return narrow.onTiles != 0 || (narrow.encodesRows() && panelWidth > 2 * lanes) ? 2 * lanes : panelWidth;
  }

  /// The panels from that of `column` on, among those of a matrix with so many columns.
  Panels panels(const char* start, i64 column, i64 columns, i64 depth, i64 firstStep) const {
    const i64 bytes = columnBytes(depth);
    Panels all{start + column * bytes, panelWidth * bytes, padTo(columns, lanes) - column, firstStep};
    if (narrow) all.firstStep = linesOfBand(narrow.encoding, firstStep), all.lineStride = lanes;
    return all;
  }

  void pack(Context& c, const Matrix& matrix, i64 number, Span columns, Span steps, char* to) const {
    for (i64 first = columns.begin; narrow && first < columns.end; first += panelWidth) {
      const Span part = columns.piece(first, panelWidth);
      const i64 width = padTo(part.size(), lanes);
      matrix.packLines(c, number, part, steps, c.scratch + narrow.plainAt, width);
      narrow.encodePanel(c, width, steps.size(), to + (first - columns.begin) * columnBytes(steps.size()));
    }
    if (narrow) return;
    const i64 rest = padTo(columns.size(), lanes) % panelWidth;
    const i64 split = rest > 0 ? columns.begin + columns.size() / panelWidth * panelWidth : columns.end;
    matrix.packLines(c, number, {columns.begin, split}, steps, to, panelWidth, steps.size() * panelWidth);
    matrix.packLines(c, number, {split, columns.end}, steps,
                     to + (split - columns.begin) * steps.size() * elementBytes, rest);
  }
};

/// Turns weights into the panels that a core reads: once if they are constant, and otherwise as a step before
/// the one that uses them. A task is a panel.
struct Preparation {
  Core core;
  Matrix matrix;
  Matrix scales;  ///< For a narrow core that keeps the weights' integers, which `matrix` then has.
  Place target;
  i64 columns = 0, depth = 0;
  i64 transform = -1;  ///< Winograd's kernel, which makes so many matrices of each panel. Otherwise -1.
  i64 matrices = 0;
  i64 channelStep = 0, downStep = 0, acrossStep = 0;  ///< Of the depth, for that.
  i64 plainAt = 0;
  bool findsLevels = false;  ///< It does only that, for a narrow core, and a task is a unit of the depth.

  i64 columnBytes() const { return core.columnBytes(transform < 0 ? depth : depth / 9 * matrices); }
  /// For one matrix of the batch.
  i64 bytes() const { return padTo(columns, core.lanes) * columnBytes(); }

  void run(Context& c, Span tasks) const {
    const i64 panels = pieces(columns, core.panelWidth);
    for (i64 task = tasks.begin; c.takes(task, tasks); ++task) {
      if (findsLevels) {
        core.narrow.findLevels(c, matrix, columns, depth, core.panelWidth, task);
        continue;
      }
      const Span part = Span{0, columns}.piece(task % panels * core.panelWidth, core.panelWidth);
      char* const to = c.at(target) + task / panels * bytes() + part.begin * columnBytes();
      const i64 width = padTo(part.size(), core.lanes);
      if (char* const panel = core.narrow.scalesPanel(c, width, depth))
        scales.packLines(c, task / panels, part, {0, depth}, panel, width);
      core.pack(c, matrix, task / panels, part, {0, depth}, transform < 0 ? to : c.scratch + plainAt);
      const WinogradFilters filters{c.scratch + plainAt, width, depth / 9, channelStep, downStep,
                                    acrossStep,          to};
      if (transform >= 0) c.kernel<WinogradFunction>(transform)(WinogradPart::Filters, &filters);
    }
  }
};

/// Cuts a run of the depth into pieces that are each summed in order. `length` counts the products of the sum
/// that is open.
inline DepthRun* addRun(DepthRun* to, DepthRun run, i64& length) {
  const i64 piece =
      run.length <= kRunDepth ? run.length : padTo(pieces(run.length, pieces(run.length, kRunDepth)), 16);
  for (i64 done = 0; done < run.length; done += piece) {
    const i64 count = least(piece, run.length - done);
    const bool starts = length == 0 || length + count > kRunDepth;
    length = starts ? count : length + count;
    *to++ = {run.offset + done, count, run.guard, starts};
  }
  return to;
}

/// A left matrix is read in place only if its runs are at least this long.
constexpr i64 kMinRun = 8;

/// Consecutive rows of at most so many bytes are one stream, which the hardware prefetches.
constexpr i64 kMaxStreamedRow = 512;

struct Gemm {
  Core core;
  Matrix left, right;
  TileKernel epilogue;
  i64 batches = 1, rows = 1, columns = 1, depth = 1;
  /// The sums are computed one tile at a time, and each tile one block of the depth at a time.
  i64 tileRows = 1, tileColumns = 1, blockDepth = 1;
  bool dots = false;     ///< The lanes lie along the depth, since there are too few columns to fill a panel.
  bool streams = false;  ///< There are so few rows that the right matrix is read in place.
  bool keeps = false;    ///< A tile leaves all its packed blocks for the tile below it.
  i64 leftAt = -1;       ///< -1 if the left matrix is read in place.
  i64 sumsAt = 0, rightAt = 0;
  i64 blockBytes = 0;  ///< From one kept block to the next.

  /// Some sums. They fit the blocking, and start at a panel.
  struct Tile {
    i64 matrix = 0;
    Span rows, columns;
    const char* panels = nullptr;  ///< Null, or those of the whole right matrix.
    bool follows = false;          ///< This thread's last tile had the same matrix and columns.
    i64 depthEnd = __INT64_MAX__;  ///< The products from here on are left out.
    bool continues = false;        ///< This thread's last tile had the same matrix and rows.
  };

  // The odd vector keeps rows in different cache sets.
  i64 rowStride() const { return blockDepth + core.lanes; }
  i64 sumStride() const { return tileColumns + core.lanes; }
  i64 panelBytes() const { return padTo(columns, core.lanes) * core.columnBytes(depth); }

  /// Lists what a tile reads of the right matrix, in the block of the depth that starts at `step`.
  void listBlock(const Context& c, const Tile& tile, i64 step, FetchList& list) const {
    if (core.narrow.encodesRows()) {  // Such a core fetches all but its first two bands itself.
      const i64 bytes = core.columnBytes(depth);
      if (!tile.continues) list.add({tile.panels + tile.columns.begin * bytes, 0, 1, 2 * core.lanes * bytes});
      return;
    }
    const Span steps = Span{0, depth}.piece(step, blockDepth);
    if (streams || (tile.panels == nullptr ? !right.isLarge : rows == 1) || (keeps && tile.follows)) return;
    if (tile.follows && blockDepth >= depth) return;
    if (tile.panels == nullptr) return right.list(c, tile.matrix, tile.columns, steps, list);
    const Panels panels = core.panels(tile.panels, tile.columns.begin, columns, depth, step);
    const i64 width = core.narrow ? core.lanes : least(core.panelWidth, panels.width);
    list.add({panels.start + panels.firstStep * width * core.elementBytes, width * core.columnBytes(depth),
              pieces(tile.columns.size(), width), width * core.columnBytes(steps.size())});
  }

  /// Prefetches `next` towards its end.
  void computeTile(Context& c, const Tile& tile, FetchList& next) const {
    const Span all{0, least(depth, tile.depthEnd)};
    if (core.narrow.encodesRows()) return computeNarrowTile(c, tile, all.end, next);
    for (Span steps = all.piece(0, blockDepth); steps.size() > 0; steps = all.piece(steps.end, blockDepth)) {
      FetchList following;
      const bool ends = steps.end == all.end;
      if (ends) epilogue.list(c, tile.matrix, tile.rows, tile.columns, following), following.append(next);
      if (!ends) listBlock(c, tile, steps.end, following);
      Lookahead lookahead = following.spread(tile.rows.size() * tile.columns.size() * steps.size());
      multiplyBlock(c, tile, steps, ends, lookahead);
    }
  }

  void computeNarrowTile(Context& c, const Tile& tile, i64 steps, FetchList& next) const {
    const Narrow& narrow = core.narrow;
    if (!tile.continues) narrow.encodeRows(c, left, tile.matrix, tile.rows, steps);
    epilogue.list(c, tile.matrix, tile.rows, tile.columns, next);
    Lookahead lookahead = next.spread(tile.rows.size() * tile.columns.size() * steps);
    const i64 bytes = core.columnBytes(depth);
    c.kernel<NarrowFunction>(narrow.multiply)({narrow.encoded(c), tile.panels + tile.columns.begin * bytes,
                                               core.lanes * bytes, tile.columns.size(),
                                               reinterpret_cast<float*>(c.scratch + sumsAt), sumStride(),
                                               &lookahead, c.scratch + narrow.scratchAt});
    epilogue.run(c, tile.matrix, tile.rows, tile.columns, c.scratch + sumsAt, sumStride());
  }

  /// The right matrix for one block: where it lies, or else packed for the occasion.
  Panels rightBlock(Context& c, const Tile& tile, Span part, Span steps) const {
    if (tile.panels != nullptr) return core.panels(tile.panels, part.begin, columns, depth, steps.begin);
    char* const to = c.scratch + rightAt + (keeps ? steps.begin / blockDepth * blockBytes : 0);
    if (dots)
      return right.packRows(c, tile.matrix, part, steps, to, rowStride()),
             Panels{to, rowStride() * core.elementBytes};
    if (!keeps || !tile.follows) core.pack(c, right, tile.matrix, part, steps, to);
    return core.panels(to, 0, part.size(), steps.size(), 0);
  }

  void multiplyBlock(Context& c, const Tile& tile, Span steps, bool ends, Lookahead& lookahead) const {
    DepthRun runs[kMaxPositions / kMinRun + 2];
    PositionTables tables;
    BlockProduct block{
        .outside = unsigned(leftAt < 0 ? left.outside : 0),
        .depth = steps.size(),
        .adds = steps.begin > 0,
        .fetchesRows = leftAt < 0 && left.isLarge && left.depth.digits.run == depth &&
                       (left.own.step != steps.size() ||
                        (!tile.continues && steps.size() * left.elementBytes > kMaxStreamedRow)),
        .lookahead = &lookahead,
        .scratch = c.scratch + core.scratchAt};
    listRuns(c, steps, runs, block);
    // Only whole vectors can be read in place.
    const i64 inPlace = streams && tile.panels == nullptr ? tile.columns.size() / core.lanes * core.lanes : 0;
    const Span rest{tile.columns.begin + inPlace, tile.columns.end};
    const Panels panels = rest.size() > 0 ? rightBlock(c, tile, rest, steps) : Panels{};
    for (i64 top = tile.rows.begin; top < tile.rows.end; top += core.stripRows) {
      const Span strip = tile.rows.piece(top, core.stripRows);
      placeRows(c, tile.matrix, strip, steps, tables, block);
      const bool isWhole = ends && steps.begin == 0;
      // AMX writes nothing beyond its sums, so those may be the result. A stream's last columns have a panel.
      const bool isDirect =
          ends && !dots &&
          (core.finishes ? inPlace == 0 || rest.size() == 0 : isWhole && epilogue.finishing.onlyCopies());
      const Finish finish = isDirect ? epilogue.asFinish(c, tile.matrix, strip, tile.columns) : Finish{};
      const bool sumsInTarget = finish.to != nullptr && !core.finishes;
      block.finish = finish.to != nullptr && core.finishes ? &finish : nullptr;
      block.sumStride = sumsInTarget ? finish.stride / core.elementBytes : sumStride();
      char* const sums =
          sumsInTarget
              ? finish.to
              : c.scratch + sumsAt + (isWhole ? 0 : top - tile.rows.begin) * sumStride() * core.elementBytes;
      const auto multiply = [&](const Panels& part, i64 first, i64 count) {
        block.right = part, block.sums = sums + first * core.elementBytes, block.columns = count;
        c.kernel<MultiplyFunction>(core.multiply)(block);
      };
      if (inPlace > 0)
        multiply({right.start(c, tile.matrix) + tile.columns.begin * core.elementBytes,
                  core.panelWidth * core.elementBytes, inPlace, steps.begin, right.depth.step},
                 0, inPlace);
      if (rest.size() > 0) multiply(panels, inPlace, rest.size());
      if (ends && finish.to == nullptr) epilogue.run(c, tile.matrix, strip, tile.columns, sums, sumStride());
    }
  }

  void listRuns(const Context& c, Span steps, DepthRun* to, BlockProduct& block) const {
    i64 length = 0;
    block.runs = to;
    if (leftAt >= 0) to = addRun(to, {0, steps.size()}, length);
    for (i64 step = steps.begin, end = 0; leftAt < 0 && step < steps.end; step = end) {
      end = least(left.depth.digits.runEnd(step), steps.end);
      to = addRun(to, left.runAt(c, {step, end}, block.widestGuard), length);
    }
    block.runsEnd = to;
  }

  void placeRows(Context& c, i64 matrix, Span strip, Span steps, PositionTables& tables,
                 BlockProduct& block) const {
    if (leftAt < 0) {
      block.left = left.start(c, matrix);
      // The core fetches the first rows of the next strip too.
      block.rows = left.positions(c, left.own, {strip.begin, least(strip.end + core.rowUnit, rows)}, tables);
      block.listedRows = block.rows.count;
    } else {
      left.packRows(c, matrix, strip, steps, c.scratch + leftAt, rowStride());
      for (i64 row = 0; row < strip.size(); ++row) tables.offsets[row] = row * rowStride();
      block.left = c.scratch + leftAt;
      block.rows.offsets = tables.offsets;
    }
    block.rows.count = strip.size();
  }
};

/// A batch of matrix products, or a convolution as one. A task is a tile.
struct Product {
  Gemm gemm;
  Place panels;              ///< Of the right matrix, if they were prepared.
  i64 down = 1, across = 1;  ///< The tiles of one matrix.
  bool byRows = false;       ///< Tasks in a row share their rows, and not their columns.
  bool byMatrices = false;   ///< They go through the batch first, as the groups of a pixel lie side by side.
  /// The step that reads prepared panels next, if it comes soon, and its tasks. Memory would idle at the end
  /// of this step and hold up the start of that one, so each thread fetches what it will need first.
  List<Product> successor;
  i64 successorTasks = 0;

  Gemm::Tile tileOf(const Context& c, i64 task, bool isFirst) const {
    const i64 matrix = byMatrices ? task % gemm.batches : task / (down * across);
    const i64 within = byMatrices ? task / gemm.batches : task % (down * across);
    isFirst |= byMatrices;
    const i64 row = byRows ? within / across : within % down,
              column = byRows ? within % across : within / down;
    return {matrix,
            evenPart(gemm.rows, gemm.core.rowUnit, row, down),
            evenPart(gemm.columns, gemm.core.columnUnit(), column, across),
            panels ? c.at(panels) + matrix * gemm.panelBytes() : nullptr,
            !isFirst && row > 0 && (!byRows || across == 1),
            gemm.depth,
            !isFirst && column > 0 && byRows};
  }

  void run(Context& c, Span tasks) const {
    Gemm::Tile tile = tileOf(c, tasks.begin, true);
    for (i64 task = tasks.begin; c.takes(task, tasks); ++task) {
      const bool isLast = task + 1 == tasks.end;
      const Gemm::Tile coming = isLast ? tile : tileOf(c, task + 1, false);
      FetchList next;
      if (!isLast) gemm.listBlock(c, coming, 0, next);
      if (isLast && successor.count > 0 && c.rank < successorTasks) {
        const Product& later = *c.at(successor);
        const i64 first = evenPart(successorTasks, 1, c.rank, least(c.size, successorTasks)).begin;
        later.gemm.listBlock(c, later.tileOf(c, first, true), 0, next);
      }
      gemm.computeTile(c, tile, next);
      tile = coming;
    }
  }
};

}  // namespace frit::run
