// What the loops of CPU kernels share: finding a task's tile, and accumulating.
// needs: simd.h
// needs: arithmetic.h
// needs: memory.h
// needs: params.h

namespace frit {

/// One task. Each pair is a half-open range.
struct Tile {
  i64 plane;
  i64 top, bottom;
  i64 left, right;
  i64 firstLoop, lastLoop;
  i64 firstStep, lastStep;
  i64 chunk;
  i64 phase;  ///< The pass that it runs, if the reduction is split.
};

/// Takes the lowest digit off `number`.
FRIT_INLINE i64 takeDigit(i64& number, i64 radix) {
  const i64 all = number;
  number = radix == 1 ? all : all < radix ? 0 : all / radix;
  return all - number * radix;
}

FRIT_INLINE i64 clip(i64 end, i64 limit) { return end < limit ? end : limit; }

FRIT_INLINE Tile tileOf(const Params& p, i64 task) {
  const i64 left = takeDigit(task, p.tilesAcross) * p.tileWidth;
  const i64 top = takeDigit(task, p.tilesDown) * p.tileRows;
  const i64 plane = takeDigit(task, p.planes.count);
  const i64 chunk = takeDigit(task, p.chunks);
  const i64 loop = p.chunkLoops < p.loops.count ? chunk * p.chunkLoops : 0;
  const i64 step = p.chunkSteps < p.steps ? chunk * p.chunkSteps : 0;
  return {plane,
          top,
          clip(top + p.tileRows, p.rows),
          left,
          clip(left + p.tileWidth, p.width),
          loop,
          clip(loop + p.chunkLoops, p.loops.count),
          step,
          clip(step + p.chunkSteps, p.steps),
          chunk,
          task};
}

/// The address of each slot at some position.
template <int Slots>
struct Addresses {
  i64 at[Slots];

  FRIT_INLINE Addresses(const Params& p, char* const* bases) {
#pragma GCC unroll 1
    for (int slot = 0; slot < Slots; ++slot) at[slot] = i64(bases[p.slots[slot].base]) + p.slots[slot].offset;
  }

  FRIT_INLINE Addresses(const Addresses& from, const Walk& walk, i64 position) : Addresses(from) {
    for (i64 axis = 0; position != 0; ++axis) {
      const i64 digit = takeDigit(position, walk.extents[axis]);
#pragma GCC unroll 1
      for (int slot = 0; slot < Slots; ++slot) at[slot] += digit * walk.strides[axis * Slots + slot];
    }
  }

  FRIT_INLINE Addresses moved(const i64* strides, i64 steps) const {
    Addresses to = *this;
    for (int slot = 0; slot < Slots; ++slot) to.at[slot] += steps * strides[slot];
    return to;
  }
};

/// start, start + step, ...
template <class V>
FRIT_INLINE V ramp(i64 start, i64 step) {
  return add(splat<V>(start), mul(iota<V>(), splat<V>(step)));
}

template <class M>
FRIT_INLINE bool all(M mask) {
  return !any(bitNot(mask));
}

template <class E, class V>
FRIT_INLINE void storeOrStream(E* p, V x, bool streams) {
  streams ? storeStreaming(p, x) : store(p, x);
}

// clang-format off
struct Add { template <class V> FRIT_INLINE V operator()(V a, V b) const { return add(a, b); } };
struct Mul { template <class V> FRIT_INLINE V operator()(V a, V b) const { return mul(a, b); } };
struct Min { template <class V> FRIT_INLINE V operator()(V a, V b) const { return min(a, b); } };
struct Max { template <class V> FRIT_INLINE V operator()(V a, V b) const { return max(a, b); } };
struct And { template <class V> FRIT_INLINE V operator()(V a, V b) const { return a & b; } };
struct Or { template <class V> FRIT_INLINE V operator()(V a, V b) const { return a | b; } };
struct Carry { template <class V> FRIT_INLINE V operator()(V, V b) const { return b; } };
// clang-format on

/// Combines the results of the blocks of a reduction.
template <class V, class Combine, bool Compensated = kIsFloat<V>&& __is_same(Combine, Add)>
struct Total {
  V total;

  FRIT_INLINE void add(V block) { total = Combine{}(total, block); }
  FRIT_INLINE V value() const { return total; }
};

/// A float sum also keeps what each addition rounded away, so its error does not grow with its length.
template <class V>
struct Total<V, Add, true> {
  V total;
  V lost{};

  FRIT_INLINE void add(V block) {
    const V sum = total + block;
    const V added = sum - total;
    lost += (total - (sum - added)) + (block - added);
    total = sum;
  }
  // Once the total is not finite, `lost` is NaN.
  FRIT_INLINE V value() const { return select(lost == lost, total + lost, total); }
};

/// In a split reduction: hands this chunk's totals on if their pass ran in this phase, and otherwise adds
/// those of all chunks to them. `cell` is the first of `count` among the `cells` that a chunk has.
template <class T>
FRIT_INLINE void share(const Params& p, char* const* bases, const Tile& t, bool ran, T* totals, i64 count,
                       i64 cell, i64 cells) {
  char* shared = bases[kWorkspaceBase] + p.sharedOffset + cell * kVectorBytes;
#pragma GCC unroll 1
  for (i64 chunk = ran ? t.chunk : 0; chunk < (ran ? t.chunk + 1 : p.chunks); ++chunk) {
#pragma GCC unroll 1
    for (i64 k = 0; k < count; ++k) {
      auto& partial = *(decltype(T::total)*)(shared + (chunk * cells + k) * kVectorBytes);
      ran ? void(partial = totals[k].value()) : totals[k].add(partial);
    }
  }
}

}  // namespace frit
