// The positions at which a mask is true. A task takes one block, whose place in the result is already known.
// needs: routines/matrix.h

namespace frit::routines {

/// For each byte, the numbers of the bits that are set in it, the lowest first.
struct SetBits {
  u16 of[256][8] = {};

  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, count = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) of[byte][count++] = bit;
      }
    }
  }
};

/// Lists the true ones among `count` elements from `start`, eight at a time, and returns their number.
FRIT_INLINE i64 listTrue(Matrix<const u8> mask, i64 start, i64 count, u16* offsets) {
  static constexpr SetBits kSetBits;
  using Eight = vec<u16, 8>;
  constexpr u64 kOnes = 0x0101010101010101;
  constexpr u64 kGathersBits = 0x0102040810204080;
  i64 found = 0;
  i64 k = 0;
  for (; mask.across == 1 && k + 8 <= count; k += 8) {
    const u64 bytes = ((const Unaligned<u64>*)(mask.first + start + k))->value;
    const u64 flags = (((bytes & 0x7f * kOnes) + 0x7f * kOnes) | bytes) >> 7 & kOnes;  // Any but 0 is true.
    const Eight bits = ((const Unaligned<Eight>*)kSetBits.of[flags * kGathersBits >> 56])->value;
    ((Unaligned<Eight>*)(offsets + found))->value = bits + u16(k);
    found += flags * kOnes >> 56;
  }
  for (; k < count; ++k) {
    offsets[found] = u16(k);
    found += mask[start + k] != 0;
  }
  return found;
}

template <class T>
FRIT_INLINE void compact(RoutineTask<3> task) {
  const Matrix<const u8> mask = task.matrix<const u8>(0);
  const Matrix<const i64> ends = task.matrix<const i64>(1);
  const Matrix<i64> result = task.matrix<i64>(2);
  const i64 block = task.p.tileWidth;
  const i64 start = task.tile * block;
  const i64 top = task.tile == 0 ? 0 : ends[task.tile - 1];
  if (top == ends[task.tile]) return;
  u16* offsets = task.take<u16>(block);
  const i64 found = clip(listTrue(mask, start, clip(block, mask.width - start), offsets), result.rows - top);

  if (result.width == 1) {
    for (i64 k = 0; k < found; ++k) result(top + k, 0) = start + offsets[k];
    return;
  }
  // The other coordinates are worked out once for each line along the last dimension.
  const i64 last = result.width - 1;
  const i64 length = task.setting(last);
  i64* line = task.take<i64>(last);
  for (i64 k = 0; k < found;) {
    i64 rest = start + offsets[k];
    const i64 lineStart = offsets[k] - takeDigit(rest, length);
    for (i64 dim = last; dim-- > 0;) line[dim] = takeDigit(rest, task.setting(dim));
    for (; k < found && offsets[k] - lineStart < length; ++k) {
      result(top + k, 0) = line[0];
#pragma GCC unroll 1
      for (i64 dim = 1; dim < last; ++dim) result(top + k, dim) = line[dim];
      result(top + k, last) = offsets[k] - lineStart;
    }
  }
}

}  // namespace frit::routines
