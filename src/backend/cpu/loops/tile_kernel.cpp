#include "backend/cpu/loops/tile_kernel.h"

#include <algorithm>

#include "backend/cpu/loops/loop_step.h"

namespace frit::cpu {

run::Digits describeDigits(const Shape& extents, const AxisList& axes, const std::vector<Form>& forms,
                           const Shape& scales, PlanWriter& writer) {
  Shape merged;
  Shape strides;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const auto continues = [&](const Form& form) {
      return form.strides[*axis] == form.strides[axis[-1]] * extents[axis[-1]];
    };
    if (!merged.empty() && std::ranges::all_of(forms, continues)) {
      merged.back() *= extents[*axis];
      continue;
    }
    merged.push_back(extents[*axis]);
    for (size_t k = 0; k < forms.size(); ++k)
      strides.push_back(forms[k].strides[*axis] * (scales.empty() ? 1 : scales[k]));
  }
  if (merged.empty()) merged = {1}, strides.resize(forms.size());
  return {writer.list(merged), writer.list(strides), std::ssize(forms), merged[0]};
}

run::TileKernel describeTileKernel(const FusedKernel& kernel, TileLayout layout, PlanWriter& writer) {
  if (layout.transposed) std::swap(layout.rows, layout.columns), std::swap(layout.maxRows, layout.maxColumns);
  const int row = layout.rows.empty() ? -1 : layout.rows.back(), column = layout.columns.back();
  Shape bytes(kernel.forms.size(), 1);
  std::vector<run::TileKernel::Fetched> fetched;
  for (const Instruction& access : kernel.code) {
    if (!access.isAccess()) continue;
    const Form& form = kernel.forms[access.slot];
    bytes[access.slot] = elementSize(access.dtype);
    if (form.buffer >= 0 && !writer.isBand(form) && form.strides[column] == 1 &&
        strideAlong(form, row) != 0 && kernel.footprint(form) * bytes[access.slot] >= kMinFetchedBytes) {
      const auto sharesMemory = [&](const run::TileKernel::Fetched& other) {
        const Buffer &a = writer.buffer(form), &b = writer.buffer(kernel.forms[other.slot]);
        return &a != &b && a.kind == Buffer::Kind::Workspace && b.kind == a.kind && a.offset == b.offset;
      };
      if (std::ranges::none_of(fetched, sharesMemory)) fetched.push_back({access.slot, bytes[access.slot]});
    }
  }
  run::TileKernel tile{.batch = describeDigits(kernel.extents, layout.batch, kernel.forms, bytes, writer),
                       .rows = describeDigits(kernel.extents, layout.rows, kernel.forms, bytes, writer),
                       .columns = describeDigits(kernel.extents, layout.columns, kernel.forms, bytes, writer),
                       .slotsAt = writer.scratch(std::ssize(kernel.forms) * sizeof(Slot)),
                       .fetched = writer.list(fetched),
                       .tileBytes = layout.tileStride > 0 ? bytes.back() : 0,
                       .transposed = layout.transposed};

  // Tune for the largest rectangle that has one stride in each direction.
  FusedKernel part = kernel;
  part.extents = {std::min(layout.maxRows, tile.rows.run), std::min(layout.maxColumns, tile.columns.run)};
  part.parallelAxes = kernel.parallelAxes < kernel.extents.size() ? 1 : 2;
  for (Form& form : part.forms) form.strides = {strideAlong(form, row), form.strides[column]};
  if (layout.tileStride > 0)
    part.forms.back().strides = layout.transposed ? Shape{1, layout.tileStride} : Shape{layout.tileStride, 1};
  const Choice choice = chooseTuning(part, writer, numel(kernel.extents));
  tile.loops = describeLoops(part, choice, writer);
  tile.rowsFrom = choice.axes.row;
  tile.widthFrom = choice.axes.lane != choice.axes.step ? choice.axes.lane : -1;
  tile.stepsFrom = choice.axes.step;
  return tile;
}

}  // namespace frit::cpu
