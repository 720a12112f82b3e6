// What the runners tell the kernels of products with narrow operands. Both sides compile this file.
//
// The instructions multiply *words* of four bytes, which hold two or four steps of the depth. A *unit* is the
// 16 words that a row has in one tile of AMX. The left matrix lies in tiles of 16 rows by one unit. The right
// one lies in *bands*, each with all the depth for one vector of columns: a *line* has a word for each
// column.
// needs: gemm/blocks.h

namespace frit {

enum class Encoding : i64 {
  None,
  Pairs,  ///< Both factors are bfloat16s.
  /// Weights are signed bytes. A band starts with a line of its columns' scales, and one of their sums. Rows
  /// are unsigned bytes, with a scale and a zero point.
  Bytes,
  /// As bytes, but a weight's byte is `nibble * factor + offset`. A unit is a line with the factors and
  /// offsets of its two halves, and then eight lines that each hold two lines of nibbles.
  Nibbles,
  /// As bytes, for factors that are integers within 255 of each other and of 0, which it keeps exactly. A
  /// column has a zero point in place of its scale.
  Integers,
  /// For weights that came as nibbles with a scale for each block, which it keeps exactly. A band has no
  /// header. A unit is a line with a 16-bit field for each half, and then for each half a line of scales and
  /// four of nibbles. The field's low bits give the offset of the nibbles, and the rest the sum of the
  /// integers. The zero point of every row is kMiddleByte.
  Blocks,
};

constexpr int kMiddleByte = 128;
constexpr int kOffsetMask = 63, kOffsetBias = 32;

constexpr int kUnitWords = 16;
constexpr int kUnitRows = 16;
/// The most units that AMX takes at a time. Two bands of them then stay in the first-level cache.
constexpr int kMaxBlockUnits = 12;

constexpr int stepsOfUnit(Encoding encoding) { return kUnitWords * (encoding == Encoding::Pairs ? 2 : 4); }
constexpr int linesOfUnit(Encoding encoding) {
  return encoding == Encoding::Nibbles ? 9 : encoding == Encoding::Blocks ? 11 : kUnitWords;
}
constexpr int linesOfHeader(Encoding encoding) {
  return encoding == Encoding::Pairs || encoding == Encoding::Blocks ? 0 : 2;
}
constexpr i64 unitsOf(Encoding encoding, i64 depth) {
  return (depth + stepsOfUnit(encoding) - 1) / stepsOfUnit(encoding);
}
constexpr i64 linesOfBand(Encoding encoding, i64 depth) {
  return linesOfHeader(encoding) + unitsOf(encoding, depth) * linesOfUnit(encoding);
}

/// A row of bytes stands for `(byte - zero) * scale`. One scale is too coarse for a row with outliers, so
/// that gets a second, a *remainder*, with what rounding left over. With two remainders, it has 24 bits.
struct RowScale {
  float scale;
  int zero;
  int total;     ///< Of `byte - zero`, for Encoding::Integers.
  int row;       ///< Of the sums that it adds to.
  float shared;  ///< What the means of levelled weights add to each sum.
};

/// Some rows of the left matrix, encoded.
struct EncodedRows {
  char* tiles;
  RowScale* scales;
  i64 units;
  i64 rows;
  i64 count;  ///< With the remainders, which follow the rows.
};

/// Encodes the rows of `source`, of which only the left matrix is filled in, from number `first` on.
struct RowEncoding {
  BlockProduct source;
  i64 first;
  EncodedRows* to;
  float* room;          ///< For one row and one more unit.
  const float* levels;  ///< Null, or the means of whole units and then their spreads. See run/narrow.h.
  i64 remainders;       ///< So many at the least, for each row.
};

/// Encodes one panel of floats as bands.
struct PanelEncoding {
  const float* from;
  i64 width, depth;
  char* to;
  const float* scales;  ///< Null, or a second panel. The first then holds integers, which are kept.
};

/// It may write whole vectors, for a whole tile of rows, beyond the last sum.
struct NarrowProduct {
  EncodedRows left;
  const char* bands;
  i64 bandBytes;
  i64 columns;
  float* sums;
  i64 sumStride;
  Lookahead* lookahead;
  char* scratch;
};

enum class EncodingPart : char { Rows, Panel };

using EncodeFunction = void(EncodingPart part, const void* work);
using NarrowFunction = void(const NarrowProduct& product);

}  // namespace frit
