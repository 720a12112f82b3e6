// A team is the threads of a block that share the steps of one item. Its members are `Spacing` threads apart.
// Values meet in a fixed order, so results are the same from run to run.
// needs: memory.h

namespace frit {

constexpr int kWarp = 32;

template <class T>
T exchange(T x, int distance) {
  return __shfl_xor_sync(0xffffffff, +x, distance);
}

/// All reductions of one type use the same array, so that any number of them fit in shared memory.
template <class T, int Threads>
T* sharedParts() {
  __shared__ T parts[Threads];
  return parts;
}

/// Every thread of the block must call it, and every member gets the result.
template <int Team, int Spacing, class Combine, class T>
T combineTeam(T x) {
  constexpr int span = Team * Spacing;
#pragma unroll
  for (int distance = Spacing; distance < span && distance < kWarp; distance *= 2) {
    x = Combine{}(x, exchange(x, distance));
  }
  if constexpr (span > kWarp) {
    T* parts = sharedParts<T, (span > 256 ? span : 256)>();
    parts[threadIdx.x] = x;
    __syncthreads();
    const T* own = parts + threadIdx.x / span * span + threadIdx.x % kWarp;
    x = own[0];
#pragma unroll
    for (int warp = 1; warp < span / kWarp; ++warp) x = Combine{}(x, own[warp * kWarp]);
    __syncthreads();
  }
  return x;
}

/// Returns `carried` combined with the terms of the members before this one, and then adds all the terms to
/// `carried`. The team is a warp or the whole block.
template <int Team, class Combine, class T>
T scanTeam(T term, T& carried, T identity) {
  T before = identity;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T other = exchange(term, distance);
    if (threadIdx.x & distance) before = Combine{}(other, before);
    term = Combine{}(term, other);
  }
  if constexpr (Team == kWarp) {
    before = Combine{}(carried, before);
    carried = Combine{}(carried, term);
  } else {
    __shared__ T parts[Team / kWarp];
    if (threadIdx.x % kWarp == 0) parts[threadIdx.x / kWarp] = term;
    __syncthreads();
#pragma unroll
    for (u32 warp = 0; warp < Team / kWarp; ++warp) {
      if (warp == threadIdx.x / kWarp) before = Combine{}(carried, before);
      carried = Combine{}(carried, parts[warp]);
    }
    __syncthreads();
  }
  return before;
}

/// Combines a thread's blocks of steps. A float sum also keeps what each addition rounded away, so that its
/// error does not grow with its length.
template <class T, int R, class Combine>
struct Total {
  static constexpr bool kCompensates = kIsFloat<T> && kSame<Combine, Add>;
  Pack<T, R> total;
  Pack<T, R> lost{};

  void add(Pack<T, R> block) {
#pragma unroll
    for (int l = 0; l < R; ++l) {
      const T sum = Combine{}(total[l], block[l]);
      if constexpr (kCompensates) {
        const T added = sum - total[l];
        lost[l] += (total[l] - (sum - added)) + (block[l] - added);
      }
      total[l] = sum;
    }
  }

  template <int Team, int Spacing>
  Pack<T, R> ofTeam() {
#pragma unroll
    for (int l = 0; l < R; ++l) {
      // Once the total is not finite, `lost` is NaN.
      if constexpr (kCompensates) total[l] += lost[l] == lost[l] ? lost[l] : 0;
      total[l] = combineTeam<Team, Spacing, Combine>(total[l]);
    }
    return total;
  }
};

}  // namespace frit
