//! The positions of each row's first keys. The first launch cuts the rows into runs, and sorts those in shared
//! memory. Each further one merges pairs of runs. A run keeps only as many entries as the result needs, so for
//! a top-k the merges have little to do. Padding has the last key and comes last, so it is never in the result.
namespace frit::FRIT_NAMESPACE {

using Key = ${key};
using Bits = ${bits};
constexpr int kThreads = ${threads}, kTile = ${tile};
constexpr Bits kLast = ~Bits(0), kSign = kLast ^ kLast >> 1;

struct alignas(2 * sizeof(Bits)) Entry {
  Bits bits;
  u32 position;
};

struct Params {
  ${fields}
};

/// Where a row starts in the keys and in the result.
struct Place {
  i64 keys = 0, result = 0;

  void advance(i64 digit, i64 keyStride, i64 resultStride) {
    keys += digit * keyStride;
    result += digit * resultStride;
  }
};

inline Place placeOf(const Params& p, i64 row) {
  Place place;
  ${offsets}
  return place;
}

/// An unsigned number in the keys' order. The two zeros are equal, and NaN is the largest.
inline Bits ascending(Key key) {
  const Bits bits = bitCast<Bits>(key);
  if (!kIsFloat<Key>) return bits ^ kSign;
  return key != key ? kLast : key < 0 ? ~bits : bits | kSign;
}

/// The launch that leaves one run in a row writes the result.
inline void put(const Params& p, i64 row, i64 run, i64 rank, Entry entry) {
  if (rank >= p.length) return;
  if (p.runs.value > 1) p.to[(row * p.runs.value + run) * p.length + rank] = entry;
  else p.result[placeOf(p, row).result + rank * p.resultStride] = entry.position;
}

/// A bitonic network, which orders equal keys by their offset in the run. Short rows share a tile.
inline void sortRuns(const Params& p) {
  __shared__ Bits keys[kTile];
  __shared__ u16 offsets[kTile];
  const int span = p.lengthRead.value;  // a power of two
  const i64 first = i64(blockIdx.x) * kTile;
  for (int slot = threadIdx.x; slot < kTile; slot += kThreads) {
    i64 row = first + slot;
    const i64 offset = takeDigit(row, p.lengthRead);
    const i64 position = takeDigit(row, p.runs) * span + offset;
    keys[slot] = kLast;
    offsets[slot] = offset;
    if (first + slot >= p.items || position >= p.width) continue;
    keys[slot] = ascending(p.keys[placeOf(p, row).keys + position * p.keyStride]) ^ (p.descending ? kLast : 0);
  }
  __syncthreads();
  for (int size = 2; size <= span; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < kTile / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        // Comparing mirror images first lets both halves be ascending.
        const int high = distance == size / 2 ? low ^ (size - 1) : low + distance;
        const Bits a = keys[low], b = keys[high];
        const u16 i = offsets[low], j = offsets[high];
        if (a < b || (a == b && i < j)) continue;
        keys[low] = b, keys[high] = a;
        offsets[low] = j, offsets[high] = i;
      }
      __syncthreads();
    }
  }
  for (int slot = threadIdx.x; slot < kTile && first + slot < p.items; slot += kThreads) {
    i64 row = first + slot;
    const i64 rank = takeDigit(row, p.lengthRead), run = takeDigit(row, p.runs);
    put(p, row, run, rank, {keys[slot], u32(run * span + offsets[slot])});
  }
}

/// A thread takes one entry, and counts by bisection those of the other run that go before it.
inline void mergeRuns(const Params& p) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= p.items) return;
  const i64 length = p.lengthRead.value, rank = takeDigit(row, p.lengthRead);
  const bool isSecond = row & 1;
  row >>= 1;
  const i64 run = takeDigit(row, p.runs);
  const Entry* pair = p.from + (row * p.runsRead + 2 * run) * length;
  if (2 * run + 1 == p.runsRead) {  // it has no partner, so padding follows it
    put(p, row, run, isSecond * length + rank, isSecond ? Entry{kLast, 0} : pair[rank]);
    return;
  }
  const Entry entry = pair[isSecond * length + rank];
  i64 before = 0;
  for (i64 end = length; before < end;) {
    const i64 middle = (before + end) / 2;
    const Bits other = pair[!isSecond * length + middle].bits;
    if (other < entry.bits || (other == entry.bits && isSecond)) before = middle + 1;
    else end = middle;
  }
  put(p, row, run, rank + before, entry);
}

extern "C" __global__ void __launch_bounds__(kThreads) FRIT_KERNEL(const Params p) {
  p.merges ? mergeRuns(p) : sortRuns(p);
}

}  // namespace frit::FRIT_NAMESPACE
