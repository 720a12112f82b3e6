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
  i64 inPlace = 0;  ///< The rows are narrow already, so the ordinary core multiplies them with the bands.
  i64 encode = 0, multiply = 0;
  i64 plainAt = 0;    ///< A panel of floats, on its way to being encoded.
  i64 packedAt = -1;  ///< The same for a tile's height of rows. -1 if they are read in place.
  i64 roomAt = 0, rowsAt = 0, tilesAt = 0, scalesAt = 0, scratchAt = 0;
  /// If set, the weights are *levelled*. In some steps of the depth, the columns of a language model's last
  /// product nearly agree, and meet huge values. Bytes then hold only `(weight - mean) / spread`.
  Place levels;
  /// Whether the weights came as integers and scales, and how many remainders each row then has at the least.
  i64 keepsIntegers = 0, remainders = 0;

  explicit operator bool() const { return encoding != Encoding::None; }
  bool encodesRows() const { return encoding != Encoding::None && inPlace == 0; }
  static i64 packedStride(i64 depth) { return padTo(depth, 2 * kUnitWords) + kUnitWords; }
  EncodedRows& encoded(const Context& c) const { return *reinterpret_cast<EncodedRows*>(c.scratch + rowsAt); }

  i64 wholeSteps(i64 depth) const { return unitsOf(encoding, depth) * stepsOfUnit(encoding); }

  /// For the steps of one unit. A step in which the mean does not dominate gets 0 and 1, which change
  /// nothing.
  void findLevels(Context& c, const Matrix& right, i64 columns, i64 depth, i64 width, i64 unit) const {
    constexpr i64 kSteps = stepsOfUnit(Encoding::Bytes);
    constexpr double kDominance = 2;  // of the mean over the deviation
    const Span steps = Span{0, depth}.piece(unit * kSteps, kSteps);
    const float* const plain = reinterpret_cast<const float*>(c.scratch + plainAt);
    float* const means = reinterpret_cast<float*>(c.at(levels)) + steps.begin;
    float* const spreads = means + wholeSteps(depth);
    double sums[kSteps] = {}, squares[kSteps] = {};
    // Most matrices show in their first panel that no step is of that kind.
    for (i64 first = 0, any = 1; first < columns && any != 0; first += width) {
      const Span part = Span{0, columns}.piece(first, width);
      right.packLines(c, 0, part, steps, c.scratch + plainAt, width);
      any = 0;
      for (i64 k = 0; k < kSteps; ++k) {
        for (i64 j = 0; k < steps.size() && j < part.size(); ++j)
          sums[k] += plain[k * width + j], squares[k] += double(plain[k * width + j]) * plain[k * width + j];
        const double mean = sums[k] / double(part.end),
                     variance = squares[k] / double(part.end) - mean * mean;
        const bool dominates = kDominance * kDominance * variance < mean * mean;
        means[k] = dominates ? float(mean) : 0;
        spreads[k] = dominates
                         ? float(kDominance * __builtin_sqrt(__builtin_fabs(variance)) / __builtin_fabs(mean))
                         : 1;
        any |= i64(dominates);
      }
    }
  }

  /// For weights that keep their integers, the panel of their scales.
  char* scalesPanel(const Context& c, i64 width, i64 depth) const {
    return keepsIntegers != 0 ? c.scratch + plainAt + width * depth * sizeof(float) : nullptr;
  }

  void encodePanel(Context& c, i64 width, i64 depth, char* to) const {
    for (i64 k = 0; levels && k < depth; ++k) {
      const float* const means = reinterpret_cast<const float*>(c.at(levels));
      const float mean = means[k], spread = means[wholeSteps(depth) + k];
      float* const line = reinterpret_cast<float*>(c.scratch + plainAt) + k * width;
      for (i64 j = 0; mean != 0 && j < width; ++j) line[j] = spread > 0 ? (line[j] - mean) / spread : 0;
    }
    const PanelEncoding work{reinterpret_cast<const float*>(c.scratch + plainAt), width, depth, to,
                             reinterpret_cast<const float*>(scalesPanel(c, width, depth))};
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
                     reinterpret_cast<float*>(c.scratch + roomAt),
                     levels ? reinterpret_cast<const float*>(c.at(levels)) : nullptr,
                     remainders};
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
