// Runs the kernels of a product with narrow operands. A tile takes the whole depth at once, and its rows are
// encoded once for all the tiles beside it.
// needs: narrow/layout.h
// needs: run/matrix.h

namespace frit::run {

/// Rows that are read in place have at most so many runs.
constexpr i64 kMaxNarrowRuns = 128;

struct Narrow {
  Encoding encoding = Encoding::None;
  i64 onTiles = 0;
  i64 encode = 0, multiply = 0;
  i64 plainAt = 0;    ///< A panel of floats, on its way to being encoded.
  i64 packedAt = -1;  ///< The same for a tile's height of rows. -1 if they are read in place.
  i64 roomAt = 0, rowsAt = 0, tilesAt = 0, scalesAt = 0, scratchAt = 0;

  explicit operator bool() const { return encoding != Encoding::None; }
  static i64 packedStride(i64 depth) { return padTo(depth, 2 * kUnitWords) + kUnitWords; }
  EncodedRows& encoded(const Context& c) const { return *reinterpret_cast<EncodedRows*>(c.scratch + rowsAt); }

  void encodePanel(Context& c, i64 width, i64 depth, char* to) const {
    const PanelEncoding work{reinterpret_cast<const float*>(c.scratch + plainAt), width, depth, to};
    c.kernel<EncodeFunction>(encode)(EncodingPart::Panel, &work);
  }

  void encodeRows(Context& c, const Matrix& left, i64 matrix, Span rows, i64 depth) const {
    encoded(c) = {c.scratch + tilesAt, reinterpret_cast<RowScale*>(c.scratch + scalesAt),
                  unitsOf(encoding, depth), rows.size(), rows.size()};
    DepthRun runs[kMaxNarrowRuns];
    PositionTables tables;
    runs[0] = {0, depth};
    RowEncoding work{{.runs = runs, .runsEnd = runs + 1, .depth = depth},
                     0,
                     &encoded(c),
                     reinterpret_cast<float*>(c.scratch + roomAt)};
    BlockProduct& source = work.source;
    if (packedAt < 0) {
      source.runsEnd = listRuns(c, left, depth, runs, tables);
      source.left = left.start(c, matrix);
      source.outside = unsigned(left.outside);
      source.rows = left.positions(c, left.own, rows, tables);
      source.listedRows = rows.size();
      return c.kernel<EncodeFunction>(encode)(EncodingPart::Rows, &work);
    }
    for (i64 row = 0; row < kUnitRows; ++row) tables.offsets[row] = row * packedStride(depth);
    for (; work.first < rows.size(); work.first += kUnitRows) {
      const Span strip = rows.piece(rows.begin + work.first, kUnitRows);
      for (i64 step = 0; step < depth; step += kMaxPositions)
        left.packRows(c, matrix, strip, Span{0, depth}.piece(step, kMaxPositions),
                      c.scratch + packedAt + step * sizeof(float), packedStride(depth));
      source.left = c.scratch + packedAt;
      source.rows = {strip.size(), tables.offsets};
      source.listedRows = strip.size();
      c.kernel<EncodeFunction>(encode)(EncodingPart::Rows, &work);
    }
  }

  static DepthRun* listRuns(const Context& c, const Matrix& left, i64 depth, DepthRun* to,
                            PositionTables& tables) {
    for (i64 step = 0, end = 0; step < depth; step = end) {
      end = least(left.depth.digits.runEnd(step), depth);
      left.positions(c, left.depth, {step, step + 1}, tables);
      *to++ = {tables.offsets[0], end - step, left.outside != 0 ? tables.guards[0] : 0};
    }
    return to;
  }
};

}  // namespace frit::run
