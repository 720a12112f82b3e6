// Describes an ordinary kernel that another step runs on one rectangle of its elements at a time.
#pragma once

#include "backend/cpu/plan_writer.h"
#include "contraction/product.h"

namespace frit::cpu {

/// A tensor smaller than this is not worth prefetching.
constexpr int64_t kMinFetchedBytes = 256 << 10;

/// How a kernel's axes make up the index of the batch, of the rows and of the columns.
struct TileLayout {
  AxisList batch;
  AxisList rows;
  AxisList columns;  ///< For a reduction, its one reduced axis.
  int64_t maxRows = 1;
  int64_t maxColumns = 1;
  /// Unless it is 0, the last form is not in the call's memory but in a tile, whose rows lie so far apart.
  int64_t tileStride = 0;
  bool transposed = false;  ///< The kernel's lanes should lie along the rows.
};

run::TileKernel describeTileKernel(const FusedKernel& kernel, TileLayout layout, PlanWriter& writer);

/// The index that counts through `axes`. Each form's strides are multiplied by its scale, if there are any.
run::Digits describeDigits(const Shape& extents, const AxisList& axes, const std::vector<Form>& forms,
                           const Shape& scales, PlanWriter& writer);

}  // namespace frit::cpu
