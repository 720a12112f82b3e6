// What hand-scheduled loop nests need besides the preludes of fused kernels.
// needs: loops.h
// needs: strided.h
// needs: nest_call.h

namespace frit {

FRIT_INLINE void report(int* failure, int check) { __atomic_store_n(failure, check, __ATOMIC_RELAXED); }

template <class Body>
FRIT_INLINE void inParallel(const NestCall& call, i64 count, const Body& body) {
  const auto run = [](const void* context, i64 begin, i64 end) {
    const Body own = *(const Body*)context;  // No store can change a copy, so its members stay in registers.
    own(begin, end);
  };
  if (count > 0) call.runInParallel(count, run, &body);
}

/// Heap memory that starts on a cache line. `data` is null if there is none.
template <class E>
struct Allocation {
  explicit Allocation(u64 count) : block(count >> 48 ? nullptr : __builtin_malloc(count * sizeof(E) + 63)) {}
  ~Allocation() { __builtin_free(block); }

  void* block;
  E* data = (E*)((u64(block) + 63) & -64);
};

/// The lanes whose number times `step` is less than `limit`.
template <class M>
FRIT_INLINE M lanesBelow(i32 step, i64 limit) {
  constexpr i64 far = 1 << 30;
  return M(iota<M>() * step < Lane<M>(limit < -far ? -far : clip(limit, far)));
}

template <class E, class V, class M>
FRIT_INLINE void storeWhere(E* p, i64 stride, V x, M mask) {
  if (stride == 1 && all(mask)) return store(p, x);
  const auto stored = encode<E>(x);
  for (int i = 0; i < kLanes<V>; ++i) {
    if (mask[i]) FRIT_AT(Lane<decltype(stored)>, p + i * stride) = stored[i];
  }
}

}  // namespace frit
