// Runs the kernels that the fuser prints: as a step, or on one tile of another step at a time.
// needs: run/step.h
// needs: gemm/blocks.h

namespace frit::run {

/// A map, a reduction, a scan, a scatter or a routine.
struct Loops {
  i64 kernel = 0;
  Params params{};  ///< Less its pointers, which are the lists below.
  List<Slot> slots;
  List<i64> scalars;
  List<i64> planeExtents, planeStrides, loopExtents, loopStrides;
  i64 scratchAt = 0;
  i64 firstFailure = 0;  ///< The plan's number for the kernel's first check.

  Params link(const Context& c) const {
    Params linked = params;
    linked.slots = c.at(slots);
    linked.scalars = c.at(scalars);
    linked.planes = {params.planes.count, c.at(planeExtents), c.at(planeStrides)};
    linked.loops = {params.loops.count, c.at(loopExtents), c.at(loopStrides)};
    return linked;
  }

  void call(Context& c, const Params& linked, Span tasks) const {
    if (const int failure =
            c.kernel<KernelFunction>(kernel)(linked, c.bases, tasks.begin, tasks.end, c.scratch + scratchAt))
      c.failure = firstFailure + failure;
  }

  void run(Context& c, Span tasks) const { call(c, link(c), tasks); }
};

/// Collects the memory that a core should prefetch while it multiplies.
class FetchList {
 public:
  /// Ignores what it has no room for.
  void add(const Strips& strips) {
    if (size_ == kRoom || strips.count <= 0) return;
    strips_[size_++] = strips;
    const bool isAligned = (reinterpret_cast<i64>(strips.start) | strips.stride) % 64 == 0;
    lines_ += strips.count * padTo(pieces(strips.length, 64) + (isAligned ? 0 : 1), kBurst);
  }

  void append(const FetchList& other) {
    for (const Strips* each = other.strips_; each != other.strips_ + other.size_; ++each)
      add({each->start, each->stride, each->count, each->length});
  }

  int size() const { return size_; }
  /// Makes the entries from `first` on take turns. They must have the same count.
  void interleave(int first) {
    if (first < size_) strips_[first].together = size_ - first;
  }
  void clear() { size_ = 0, lines_ = 0; }

  /// Shares the lines out among so many multiply-adds.
  Lookahead spread(i64 products) {
    return {strips_, strips_ + size_, lines_ > 0 ? products / lines_ + 1 : 0};
  }

 private:
  static constexpr int kRoom = 24;

  Strips strips_[kRoom];
  int size_ = 0;
  i64 lines_ = 0;
};

/// A kernel that runs on one rectangle of its elements at a time: a prologue, an epilogue, or the softmax of
/// an attention. Its last slot may be a *tile*, which is in scratch memory.
struct TileKernel {
  /// A slot that touches a tensor too large for the cache.
  struct Fetched {
    i64 slot, elementBytes;
  };

  /// If it is an epilogue that a Finish can stand for: the slots of that, with -1 for none.
  struct FinishSlots {
    i64 to = -1, scale = -1, shift = -1, addend = -1;
    i64 low = 0, high = 0;
    bool hasLow = false, hasHigh = false, hasHardswish = false;

    bool onlyCopies() const {
      return to >= 0 && shift < 0 && addend < 0 && !hasLow && !hasHigh && !hasHardswish;
    }
  };

  Loops loops;
  Digits batch, rows, columns;  ///< With a form for each slot, in bytes.
  /// The extent, 0 for the rows or 1 for the columns, that gives the parameter of that name. -1 for none.
  i64 rowsFrom = -1, widthFrom = -1, stepsFrom = -1;
  i64 slotsAt = 0;
  List<Fetched> fetched;
  i64 tileBytes = 0;        ///< Of an element of the tile. 0 if there is none.
  bool transposed = false;  ///< The rows that callers name are the columns here.
  FinishSlots finishing;

  /// `tile` holds the rectangle's first element, and its rows lie `stride` elements apart.
  void run(Context& c, i64 matrix, Span down, Span across, const char* tile = nullptr, i64 stride = 0) const {
    Params part = loops.link(c);
    forEachPart(c, matrix, down, across, [&](Slot* slots, const i64* start, const i64* extents) {
      if (tileBytes > 0) {
        Slot& own = slots[loops.slots.count - 1];
        own.offset =
            reinterpret_cast<i64>(tile) + (start[transposed] * stride + start[!transposed]) * tileBytes;
        (transposed ? own.lane : own.row) = stride;
      }
      part.slots = slots;
      if (rowsFrom >= 0) part.rows = extents[rowsFrom];
      if (widthFrom >= 0) part.width = extents[widthFrom];
      if (stepsFrom >= 0) part.steps = extents[stepsFrom];
      part.tilesDown = part.rows <= part.tileRows ? 1 : pieces(part.rows, part.tileRows);
      part.tilesAcross = part.width <= part.tileWidth ? 1 : pieces(part.width, part.tileWidth);
      loops.call(c, part, {0, part.tilesDown * part.tilesAcross});
    });
  }

  /// Its target is null if no Finish can stand for the kernel on this rectangle.
  Finish asFinish(const Context& c, i64 matrix, Span down, Span across) const {
    const FinishSlots& f = finishing;
    if (f.to < 0 || rows.runEnd(down.begin) < down.end || columns.runEnd(across.begin) < across.end)
      return {};
    const Slot* const slots = placeSlots(c, matrix, down.begin, across.begin);
    const auto at = [&](i64 slot) {
      return slot < 0 ? nullptr : c.at(Place{slots[slot].base, slots[slot].offset});
    };
    const i64* const strides = c.at(rows.strides);
    return {at(f.to), strides[f.to], at(f.scale), at(f.shift), at(f.addend),  strides[most(f.addend, 0)],
            f.low,    f.high,        f.hasLow,    f.hasHigh,   f.hasHardswish};
  }

  /// Lists the parts of large tensors that `run` will touch, row by row.
  void list(Context& c, i64 matrix, Span down, Span across, FetchList& list) const {
    if (fetched.count == 0) return;
    forEachPart(c, matrix, down, across, [&](const Slot* slots, const i64* /*start*/, const i64* extents) {
      const int first = list.size();
      for (const Fetched* each = c.at(fetched); each != c.at(fetched) + fetched.count; ++each) {
        const Slot& slot = slots[each->slot];
        list.add({c.at(Place{slot.base, slot.offset}), c.at(rows.strides)[each->slot], extents[0],
                  extents[1] * each->elementBytes});
      }
      list.interleave(first);
    });
  }

  /// Calls `visit(slots, start, extents)` for each part of a rectangle that has one stride in each direction.
  template <class Visit>
  void forEachPart(Context& c, i64 matrix, Span down, Span across, const Visit& visit) const {
    const Span spans[] = {transposed ? across : down, transposed ? down : across};
    for (i64 top = spans[0].begin, bottom = 0; top < spans[0].end; top = bottom) {
      bottom = least(rows.runEnd(top), spans[0].end);
      for (i64 left = spans[1].begin, right = 0; left < spans[1].end; left = right) {
        right = least(columns.runEnd(left), spans[1].end);
        const i64 start[] = {top - spans[0].begin, left - spans[1].begin};
        const i64 extents[] = {bottom - top, right - left};
        visit(placeSlots(c, matrix, top, left), start, extents);
      }
    }
  }

  /// Copies the slots into scratch memory, and moves them to one element.
  Slot* placeSlots(const Context& c, i64 matrix, i64 row, i64 column) const {
    Slot* const slots = reinterpret_cast<Slot*>(c.scratch + slotsAt);
    const auto shift = [&](i64 slot, i64 amount) { slots[slot].offset += amount; };
    for (i64 slot = 0; slot < loops.slots.count; ++slot) slots[slot] = c.at(loops.slots)[slot];
    batch.visit(c, matrix, shift);
    rows.visit(c, row, shift);
    columns.visit(c, column, shift);
    return slots;
  }
};

}  // namespace frit::run
