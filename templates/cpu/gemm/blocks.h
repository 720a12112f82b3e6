// What the runners tell the kernels of products and convolutions. Both sides compile this file.
//
// The left matrix is read one element at a time, from rows that may lie anywhere. The right one is read in
// vectors, from panels: strips a few vectors wide, each stored line after line. Offsets count elements.
// needs: params.h

namespace frit {

/// The rows of a register tile. With its vectors across, the sums take three quarters of the registers.
constexpr int kTileRows = 6;
constexpr int tileVectors(int registers) { return registers / 8; }
/// The most products that are summed in order. Adding up such runs keeps the rounding error small.
constexpr int kRunDepth = 256;
/// The depth of a block on AMX, at which 32 columns of the right matrix fit the first-level cache.
constexpr int kMaxTileDepth = 192;

/// A range of one index of a matrix. Element (i, j) lies at the sum of the offsets of i and of j.
struct Positions {
  i64 count;
  const i64* offsets;
  const unsigned* guards;  ///< Unused for a matrix without padding.
  i64 run;                 ///< The offsets are evenly spaced in runs of this length.
  i64 phase;               ///< How far into its run the first position is.
};

/// Copies a block so that its lanes become consecutive, and fills up the last vector of each line.
struct Packing {
  const void* from;
  Positions lines;
  Positions lanes;
  unsigned outside;  ///< An element is padding if the sum of its two guards has any of these bits.
  void* to;
  i64 lineStride;
  i64 panelStride;  ///< 0 to keep the lines whole instead of cutting them into panels.
};

/// Evenly spaced pieces of memory. All sizes count bytes.
struct Strips {
  const char* start;
  i64 stride;
  i64 count;
  i64 length;
  i64 together = 1;  ///< So many from here on have the same count, and take turns.
};

/// The lines that the ordinary core prefetches at a time.
constexpr int kBurst = 4;

/// Memory that will be needed after a product. The core asks for it a few lines at a time between its
/// multiplications, since many prefetches at once would stall it as long as the misses do.
struct Lookahead {
  Strips* next;  ///< The core takes what it has fetched off these.
  Strips* end;
  i64 productsPerLine;  ///< 0 if there is nothing to fetch.
  i64 line = 0;         ///< The next address in the strip that was taken last.
  i64 stripEnd = 0;
  i64 turn = 0;

  /// Prefetches so many cache lines, or the rest of a strip. False if none is left.
  template <int Lines = 1>
  [[gnu::always_inline]] bool fetch() {
    if (line >= stripEnd) {
      if (next == end) return false;
      Strips& taken = next[turn];
      line = reinterpret_cast<i64>(taken.start) & -64;
      stripEnd = reinterpret_cast<i64>(taken.start) + taken.length;
      taken.start = reinterpret_cast<const char*>(reinterpret_cast<i64>(taken.start) + taken.stride);
      --taken.count;
      if (++turn == next->together) turn = 0, next += taken.count == 0 ? next->together : 0;
    }
    for (int byte = 0; byte < 64 * Lines; byte += 64)
      __builtin_prefetch(reinterpret_cast<const char*>(line + byte < stripEnd ? line + byte : line), 0, 2);
    line += 64 * Lines;
    return true;
  }
};

struct Panels {
  const char* start;
  i64 stride;  ///< In bytes, from one panel to the next; for dot products, from one column to the next.
  i64 width;   ///< The columns that are stored from `start` on, which tells how wide the last panel is.
  i64 firstStep = 0;   ///< The line that a block starts at.
  i64 lineStride = 0;  ///< 0 if it is the panel's width.
};

/// Consecutive elements in each row of the left matrix, such as the channels of one tap of a convolution.
struct DepthRun {
  i64 offset;
  i64 length;  ///< At most kRunDepth.
  unsigned guard;
  bool startsSum;
};

/// The commonest epilogues, which a core applies itself before its sums leave the registers: a bias or a
/// batch norm, then a residual, then a ReLU, other limits or a hardswish. Null or false leaves a part out.
/// Strides count bytes.
struct Finish {
  char* to;
  i64 stride;
  const char *scale, *shift;  ///< One for each column. There is no scale without a shift.
  const char* addend;
  i64 addendStride;
  i64 low, high;  ///< Each starts with the bits of a sum.
  bool hasLow, hasHigh, hasHardswish;
};

/// Multiplies some rows by `depth` elements on the left with `depth` by `columns` on the right. It may write
/// whole vectors, for a whole unit of rows, beyond the last sum.
struct BlockProduct {
  const void* left;
  Positions rows;
  i64 listedRows;    ///< How many have offsets. Those past the count come next.
  unsigned outside;  ///< As for packing: such a run of a row is zeros.
  const DepthRun* runs;
  const DepthRun* runsEnd;
  unsigned widestGuard;  ///< A row has padding in some run only if it has with this guard.
  Panels right;
  i64 columns;
  i64 depth;
  void* sums;
  i64 sumStride;
  const Finish* finish;  ///< If it is set, the sums are only scratch memory. For multiply.cpp alone.
  bool adds;             ///< The sums already hold those of earlier blocks.
  bool fetchesRows;      ///< The rows are consecutive, and may not be in the cache.
  Lookahead* lookahead;
  char* scratch;
};

/// A rectangle of an image, whose channels are consecutive. `start` is its first pixel, which may be padding.
struct Pixels {
  const char* start;
  i64 lineStride, pixelStride;
  i64 top, bottom;  ///< The lines that are not padding,
  i64 left, width;  ///< and the columns.
};

/// The most results of a line that the depthwise core sums at once.
constexpr int kDepthwiseRun = 8;

/// Some lines of a depthwise convolution. It may write a whole run beyond the last sum.
struct DepthwiseTile {
  Pixels pixels;
  const void* weights;  ///< A line of channels for each tap.
  i64 weightStride;
  i64 tapsDown, strideDown, dilationDown, tapsAcross, dilationAcross;
  void* sums;
  i64 sumStride;
  i64 firstLine, lines, columns, channels;
  const Finish* finish;  ///< If it is set, the sums are only scratch memory. It may be applied twice.
};

// Winograd's F(m x m, 3 x 3), for a *side* m of 2 or 4. A *tile* is m by m results, which come from a *patch*
// of m + 2 by m + 2 pixels. Patches and filters are each transformed into as many numbers. Those make as many
// matrix products, whose sums transform into the results: 16 multiplications instead of 36, or 36 for 144.
constexpr i64 winogradMatrices(i64 side) { return (side + 2) * (side + 2); }

/// From a panel with a line for each tap and channel, to one for each matrix with a line for each channel.
struct WinogradFilters {
  const void* from;
  i64 width, channels;
  i64 channelStep, downStep, acrossStep;  ///< In lines.
  void* to;
};

/// From tiles that lie side by side, to a row of channels for each in every matrix.
struct WinogradPatches {
  Pixels pixels;
  i64 tiles, channels;
  void* to;
  i64 rowStride, matrixStride;
};

/// From the sums of tiles that lie side by side, to their results. Both have rows as wide as a panel.
struct WinogradSums {
  const void* from;
  i64 matrixStride;
  i64 lines, columns, filters;
  void* results;
  // The operands as they are stored, for results that are not finite.
  Pixels pixels;
  i64 channels, channelStride;
  const void* weights;
  const i64* weightStrides;  ///< Along the filters, the channels, down and across.
};

enum class WinogradPart : char { Filters, Patches, Sums };

using PackFunction = void(const Packing& packing);
using MultiplyFunction = void(const BlockProduct& block);
using DepthwiseFunction = void(const DepthwiseTile& tile);
using WinogradFunction = void(WinogradPart part, const void* work);

}  // namespace frit
