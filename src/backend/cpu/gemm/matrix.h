// One factor of a matrix product: where its elements lie, and how to pack blocks of them.
#pragma once

#include "backend/cpu/lookahead.h"
#include "backend/cpu/step.h"
#include "contraction/product.h"

namespace frit::cpu {

/// A half-open range of one index.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  /// The piece of at most `length` that starts at `first`.
  Range piece(int64_t first, int64_t length) const { return {first, std::min(first + length, end)}; }
};

/// One of `parts` nearly equal pieces of `extent`, which start at multiples of `unit`.
inline Range evenPart(int64_t extent, int64_t unit, int64_t part, int64_t parts) {
  const int64_t units = ceilDivide(extent, unit);
  return {units * part / parts * unit, std::min(units * (part + 1) / parts * unit, extent)};
}

/// The runs of evenly spaced elements that a form makes along some axes.
struct Runs {
  Runs(const Product& product, const Form& form, const AxisList& axes);

  int64_t step = 0;
  int64_t length = 1;
};

/// How blocks are packed. See templates/cpu/gemm/pack.cpp.
enum class PackMethod : uint8_t { Consecutive, EveryOther, Transposed, Elements };

/// The method for lanes that lie along the factor's own axes, or else along the depth.
PackMethod packMethod(const Product& product, const Factor& factor, bool lanesAlongDepth, int lanes);
/// Whether the core can read the factor's rows where they are.
bool isReadableInPlace(const Product& product, const Factor& factor);
/// Whether it can do so with the factor on the right, as panels whose lines lie evenly far apart.
bool hasEvenLines(const Product& product, const Factor& factor);

/// The text of one of the kernels in templates/cpu/gemm, with what it needs.
KernelSource gemmSource(std::string text);

class Matrix {
 public:
  Matrix(const Product& product, const Factor& factor, const Schedule& schedule);

  /// Asks for the kernel that `packPanels` or `packRows` needs. A matrix is packed in only one of the two
  /// ways.
  void requestPacking(PackMethod method, StepContext& context);
  /// Packs panels of `width` positions of the matrix's own index, each with a line for each step of the
  /// depth.
  void packPanels(const char* start, Range own, Range depth, int64_t width, void* to) const;
  /// Packs a row along the depth for each position of the matrix's own index.
  void packRows(const char* start, Range own, Range depth, int64_t stride, void* to) const;

  /// Lists the memory that packing a block will read.
  void listBlock(const char* start, Range own, Range depth, FetchList& list) const;

  /// The address that the offsets of one matrix of the batch count from.
  const char* start(char* const* bases, int64_t batch) const;
  int64_t depthStep() const { return depth_.runs.step; }
  bool isLarge() const { return isLarge_; }
  const int64_t* ownOffsets() const { return own_.offsets.data(); }

 private:
  /// One index of the matrix. Tables make any number of axes look like one.
  struct Table {
    Runs runs;
    std::vector<int64_t> offsets;
    std::vector<unsigned> guards;
    int64_t inner;  ///< The positions in each step of the outermost axis.

    Table(const Product& product, const Form& form, const AxisList& axes);
    Positions slice(Range range) const;
  };

  void addGuard(const Product& product, const Factor& factor, const Form& guard);
  void pack(const Packing& packing) const;

  DType dtype_;
  Slot slot_;
  bool isLarge_;
  std::vector<int64_t> batchOffsets_;
  Table own_;
  Table depth_;
  unsigned outside_ = 0;
  LoadedKernel pack_;
};

}  // namespace frit::cpu
