// Runs an ordinary kernel on one rectangle of its elements at a time, on the calling thread.
#pragma once

#include <optional>

#include "backend/cpu/gemm/matrix.h"
#include "backend/cpu/loops/loop_step.h"

namespace frit::cpu {

class TileKernel {
 public:
  /// How the kernel's axes make up the index of the batch, of the rows and of the columns.
  struct Layout {
    AxisList batch;
    AxisList rows;
    AxisList columns;  ///< For a reduction, its one reduced axis.
    int64_t maxRows = 1;
    int64_t maxColumns = 1;
    /// If set, the last form is not in the call's memory but in a tile, with these strides in elements.
    std::optional<std::pair<int64_t, int64_t>> tileStrides;
    bool transposed = false;  ///< The rows that callers name are the columns here.
  };

  TileKernel(const FusedKernel& kernel, const Layout& layout, StepContext& context);

  /// `tile` holds the rectangle's first element.
  void run(char* const* bases, int64_t batch, Range rows, Range columns, const char* tile) const;

  /// If the kernel would only copy the tile to evenly spaced rows of a tensor: those rows.
  std::optional<Strips> copyTarget(char* const* bases, int64_t batch, Range rows, Range columns) const;
  /// Lists the parts of large tensors that `run` will touch.
  void listRectangle(char* const* bases, int64_t batch, Range rows, Range columns, FetchList& list) const;

 private:
  /// One index, as axes that the forms do not let merge. The innermost is first.
  struct Digits {
    Shape extents;
    std::vector<Shape> strides;  ///< In elements: for each axis, one for each form.

    Digits(const FusedKernel& kernel, const AxisList& axes);
    /// Where the run along the innermost axis that holds `position` ends.
    int64_t runEnd(int64_t position) const { return (position / extents[0] + 1) * extents[0]; }
    void addOffsets(int64_t position, int64_t* offsets) const;
  };

  /// Calls `visit(shifts, top, left, extents)` for each part of a rectangle that has one stride in each
  /// direction. The shifts count elements, and there is one for each form.
  template <class Visit>
  void forEachPart(int64_t batch, Range rows, Range columns, const Visit& visit) const;

  Digits batch_;
  Digits rows_;
  Digits columns_;
  std::optional<std::pair<int64_t, int64_t>> tileStrides_;
  bool transposed_;
  Shape elementBytes_;                         ///< By form.
  std::vector<std::pair<int, Slot>> fetched_;  ///< The forms that are worth prefetching.
  std::optional<Slot> copy_;                   ///< The store, if the kernel is a plain copy of the tile.
  std::optional<LoopStep> step_;
};

}  // namespace frit::cpu
