// One factor of a matrix product: where its elements lie, and how to pack blocks of them.
// needs: run/loops.h

namespace frit::run {

/// No block has more positions along one index.
constexpr i64 kMaxPositions = 1024;

/// One of a matrix's two indices. Form 0 of its digits is the offset, in elements, and the others are guards.
struct MatrixIndex {
  Digits digits;
  i64 step = 0;  ///< The offsets are so far apart, in runs of this length.
  i64 run = 1;
  i64 inner = 1;  ///< The positions in each step of the outermost axis, unless all are one run.
};

/// Each guard gets a field of bits for both indices, such that adding the two carries into the field's top
/// bit exactly where the guard fails. One addition then tests all guards.
struct GuardField {
  i64 shift, top;
  i64 ownBias, depthBias;

  i64 bitsOf(i64 value) const { return most(least(value, top), 0) << shift; }
};

/// Room for what `Positions` points at.
struct PositionTables {
  i64 offsets[kMaxPositions];
  unsigned guards[kMaxPositions];
};

struct Matrix {
  Place place;
  i64 elementBytes = 0;
  i64 packedBytes = 0;  ///< Of an element that is packed.
  Digits batch;
  MatrixIndex own, depth;
  List<GuardField> guards;
  i64 outside = 0;  ///< The top bits of their fields.
  i64 pack = 0;
  List<TileKernel> prologue;  ///< If there is one, it does the packing, and the fields above are unused.
  bool isLarge = false;

  /// The address that the offsets of one matrix of the batch count from.
  const char* start(const Context& c, i64 matrix) const {
    return c.at(Place{place.base, place.offset + batch.offsetOf(c, matrix) * elementBytes});
  }

  Positions positions(const Context& c, const MatrixIndex& index, Span span, PositionTables& tables) const {
    index.digits.tabulate(c, span, 0, [&](i64 k, i64 offset) { tables.offsets[k] = offset; });
    for (i64 guard = 0; guard < guards.count; ++guard) {
      const GuardField field = c.at(guards)[guard];
      const i64 bias = &index == &own ? field.ownBias : field.depthBias;
      index.digits.tabulate(c, span, guard + 1, [&](i64 k, i64 value) {
        tables.guards[k] = (guard > 0 ? tables.guards[k] : 0) | field.bitsOf(value + bias);
      });
    }
    return {span.size(), tables.offsets, tables.guards, index.run, span.begin % index.run};
  }

  /// The run that consecutive steps make. It raises each field of `widest` to the run's.
  DepthRun runAt(const Context& c, Span steps, unsigned& widest) const {
    i64 values[1 + 32];  // A guard takes a bit at least.
    for (i64 form = 0; form <= guards.count; ++form) values[form] = 0;
    depth.digits.visit(c, steps.begin, [&](i64 form, i64 amount) { values[form] += amount; });
    DepthRun run{values[0], steps.size()};
    for (i64 guard = 0; guard < guards.count; ++guard) {
      const GuardField field = c.at(guards)[guard];
      const i64 bits = field.bitsOf(values[guard + 1] + field.depthBias), mask = (2 * field.top - 1)
                                                                                 << field.shift;
      run.guard |= bits;
      widest = (widest & ~mask) | most(widest & mask, bits);
    }
    return run;
  }

  /// Packs a row along the depth for each position of the matrix's own index.
  void packRows(Context& c, i64 matrix, Span rows, Span steps, char* to, i64 stride) const {
    if (prologue.count > 0) return c.at(prologue)->run(c, matrix, rows, steps, to, stride);
    PositionTables lines, lanes;
    c.kernel<PackFunction>(pack)({start(c, matrix), positions(c, own, rows, lines),
                                  positions(c, depth, steps, lanes), unsigned(outside), to, stride, 0});
  }

  /// Packs a line along the matrix's own index for each step of the depth. With a `panelStride`, the lines
  /// are cut into panels of `width`.
  void packLines(Context& c, i64 matrix, Span columns, Span steps, char* to, i64 width,
                 i64 panelStride = 0) const {
    for (i64 left = columns.begin; prologue.count > 0 && left < columns.end; left += width) {
      char* const panel = to + (left - columns.begin) / width * panelStride * packedBytes;
      if (columns.end - left < width) __builtin_memset(panel, 0, steps.size() * width * packedBytes);
      c.at(prologue)->run(c, matrix, steps, columns.piece(left, width), panel, width);
    }
    PositionTables lines, lanes;
    for (i64 left = columns.begin; prologue.count == 0 && left < columns.end; left += kMaxPositions) {
      const Positions across = positions(c, own, columns.piece(left, kMaxPositions), lanes);
      const i64 before =
          panelStride > 0 ? (left - columns.begin) / width * panelStride : left - columns.begin;
      for (i64 top = steps.begin; top < steps.end; top += kMaxPositions) {
        c.kernel<PackFunction>(pack)(
            {start(c, matrix), positions(c, depth, steps.piece(top, kMaxPositions), lines), across,
             unsigned(outside), to + (before + (top - steps.begin) * width) * packedBytes, width,
             panelStride});
      }
    }
  }

  /// Lists the memory that packing a block will read. A strip runs along the index with the smaller step. The
  /// other index makes one for each step of its outermost axis, which for an image is a channel with all
  /// taps.
  void list(const Context& c, i64 matrix, Span owned, Span steps, FetchList& list) const {
    constexpr i64 kMaxGap = 1024;  // Runs that are closer than this, in elements, make one strip,
    constexpr i64 kMaxWaste = 8;   // unless that fetches so many times what is used.
    if (!isLarge) return;
    const bool alongOwn = own.step == 1 || own.step == 2 || depth.step != 1;
    const MatrixIndex& along = alongOwn ? own : depth;
    const MatrixIndex& across = alongOwn ? depth : own;
    const Span run = alongOwn ? owned : steps, lines = alongOwn ? steps : owned;
    const i64 top = lines.begin / across.inner * across.inner;
    const i64 count = pieces(lines.end - top, across.inner);
    const i64 stride = count > 1 ? across.digits.offsetOf(c, across.inner) : 0;
    const char* const first = start(c, matrix) + across.digits.offsetOf(c, top) * elementBytes;
    const auto at = [&](i64 position) { return along.digits.offsetOf(c, position); };
    const auto runEnd = [&](i64 position) { return least(padTo(position + 1, along.run), run.end); };
    for (i64 begin = run.begin, end = 0; begin < run.end; begin = end) {
      end = runEnd(begin);
      while (end < run.end && __builtin_labs(at(end) - at(end - 1)) <= kMaxGap) end = runEnd(end);
      const i64 length = at(end - 1) - at(begin) + across.digits.offsetOf(c, across.inner - 1) + 1;
      if (length <= 0 || length * count > kMaxWaste * (end - begin) * lines.size()) return;
      list.add({first + at(begin) * elementBytes, stride * elementBytes, count, length * elementBytes});
    }
  }
};

/// An image, for the methods whose lanes are its channels. As a matrix, its own index is the channels and its
/// depth the pixels, without the padding.
struct Image {
  Matrix matrix;
  Span lines, columns;  ///< The pixels that are not padding.
  i64 lineStride = 0, pixelStride = 0;
  i64 packedAt = -1;     ///< -1 if it is read in place.
  i64 packedStride = 0;  ///< The elements of a packed pixel.

  /// Gives a rectangle of pixels with consecutive channels, and packs it if it must.
  Pixels window(Context& c, i64 image, Span down, Span across, Span channels) const {
    const Span ys{most(down.begin, lines.begin), least(down.end, lines.end)};
    const Span xs{most(across.begin, columns.begin), least(across.end, columns.end)};
    Pixels pixels{nullptr,
                  lineStride,
                  pixelStride,
                  ys.begin - down.begin,
                  ys.end - down.begin,
                  xs.begin - across.begin,
                  most(xs.size(), 0)};
    i64 offset = (down.begin - lines.begin) * lineStride + (across.begin - columns.begin) * pixelStride;
    if (packedAt < 0) {
      pixels.start = matrix.start(c, image) + (offset + channels.begin) * matrix.elementBytes;
      return pixels;
    }
    pixels.pixelStride = packedStride;
    pixels.lineStride = pixels.width * packedStride;
    offset = -pixels.top * pixels.lineStride - pixels.left * packedStride;
    pixels.start = c.scratch + packedAt + offset * matrix.packedBytes;
    const i64 height = xs.size() == columns.size() ? ys.size() : 1;  // Whole lines are one run of pixels.
    for (i64 y = ys.begin; y < ys.end && xs.size() > 0; y += height) {
      const i64 first = (y - lines.begin) * columns.size() + xs.begin - columns.begin;
      matrix.packLines(c, image, channels, {first, first + height * xs.size()},
                       c.scratch + packedAt + (y - ys.begin) * pixels.lineStride * matrix.packedBytes,
                       packedStride);
    }
    return pixels;
  }
};

}  // namespace frit::run
