#include "backend/cpu/loops/tile_kernel.h"

#include <algorithm>

namespace frit::cpu {

TileKernel::Digits::Digits(const FusedKernel& kernel, const AxisList& axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    Shape along;
    for (const Form& form : kernel.forms) along.push_back(form.strides[*axis]);
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * extents.back(); };
    if (!extents.empty() && std::ranges::equal(along, strides.back(), continues)) {
      extents.back() *= kernel.extents[*axis];
    } else {
      extents.push_back(kernel.extents[*axis]);
      strides.push_back(std::move(along));
    }
  }
}

void TileKernel::Digits::addOffsets(int64_t position, int64_t* offsets) const {
  for (size_t axis = 0; position != 0; position /= extents[axis++]) {
    const int64_t digit = position % extents[axis];
    for (size_t slot = 0; slot < strides[axis].size(); ++slot) offsets[slot] += digit * strides[axis][slot];
  }
}

TileKernel::TileKernel(const FusedKernel& kernel, const Layout& layout, StepContext& context)
    : batch_(kernel, layout.batch),
      rows_(kernel, layout.rows),
      columns_(kernel, layout.columns),
      tileStrides_(layout.tileStrides),
      transposed_(layout.transposed),
      elementBytes_(kernel.forms.size(), 1) {
  const Schedule& schedule = context.job.schedule;
  for (const Instruction& instruction : kernel.code) {
    if (!instruction.isAccess()) continue;
    const int slot = instruction.slot;
    const Form& form = kernel.forms[slot];
    elementBytes_[slot] = elementSize(instruction.dtype);
    if (form.buffer >= 0 && schedule.buffers[form.buffer].kind != Buffer::Kind::Band &&
        columns_.strides[0][slot] == 1 && rows_.strides[0][slot] != 0 &&
        kernel.footprint(form) * elementBytes_[slot] >= kMinFetchedBytes) {
      fetched_.emplace_back(slot, slotOf(schedule, form, instruction.dtype));
    }
  }
  const Kernel& code = kernel.code;
  if (tileStrides_ && !transposed_ && code.size() == 2 && code[0].op == Op::Load &&
      kernel.forms.size() == 2 && code[0].dtype == code[1].dtype && columns_.strides[0][0] == 1) {
    copy_ = slotOf(schedule, kernel.forms[0], code[1].dtype);
  }
  // Tune for the largest rectangle that has one stride in each direction.
  FusedKernel part = kernel;
  part.extents = {std::min(layout.maxRows, rows_.extents[0]),
                  std::min(layout.maxColumns, columns_.extents[0])};
  part.parallelAxes = kernel.parallelAxes < kernel.extents.size() ? 1 : 2;
  for (size_t slot = 0; slot < part.forms.size(); ++slot)
    part.forms[slot].strides = {rows_.strides[0][slot], columns_.strides[0][slot]};
  if (tileStrides_) part.forms.back().strides = {tileStrides_->first, tileStrides_->second};
  Choice choice = tune(part, context.target, true);
  step_.emplace(part, choice, context);
}

template <class Visit>
void TileKernel::forEachPart(int64_t batch, Range rows, Range columns, const Visit& visit) const {
  thread_local Shape threadShifts;
  Shape& shifts = threadShifts;
  for (int64_t top = rows.begin; top < rows.end; top = rows_.runEnd(top)) {
    for (int64_t left = columns.begin; left < columns.end; left = columns_.runEnd(left)) {
      shifts.assign(elementBytes_.size(), 0);
      batch_.addOffsets(batch, shifts.data());
      rows_.addOffsets(top, shifts.data());
      columns_.addOffsets(left, shifts.data());
      const std::array extents{std::min(rows_.runEnd(top), rows.end) - top,
                               std::min(columns_.runEnd(left), columns.end) - left};
      visit(shifts, top, left, extents);
    }
  }
}

void TileKernel::run(char* const* bases, int64_t batch, Range rows, Range columns, const char* tile) const {
  if (transposed_) std::swap(rows, columns);
  forEachPart(batch, rows, columns, [&](Shape& shifts, int64_t top, int64_t left, auto extents) {
    if (tileStrides_)
      shifts.back() =
          (top - rows.begin) * tileStrides_->first + (left - columns.begin) * tileStrides_->second;
    for (size_t slot = 0; slot < shifts.size(); ++slot) shifts[slot] *= elementBytes_[slot];
    shifts.back() += reinterpret_cast<intptr_t>(tile);
    step_->runPart(bases, shifts, extents);
  });
}

std::optional<Strips> TileKernel::copyTarget(char* const* bases, int64_t batch, Range rows,
                                             Range columns) const {
  if (!copy_ || rows_.runEnd(rows.begin) < rows.end || columns_.runEnd(columns.begin) < columns.end)
    return {};
  std::array<int64_t, 2> shifts{};
  batch_.addOffsets(batch, shifts.data());
  rows_.addOffsets(rows.begin, shifts.data());
  columns_.addOffsets(columns.begin, shifts.data());
  const int64_t bytes = elementBytes_[0];
  const intptr_t start = reinterpret_cast<intptr_t>(bases[copy_->base]) + copy_->offset + shifts[0] * bytes;
  return Strips{reinterpret_cast<const char*>(start), rows_.strides[0][0] * bytes, rows.size(),
                columns.size() * bytes};
}

void TileKernel::listRectangle(char* const* bases, int64_t batch, Range rows, Range columns,
                               FetchList& list) const {
  if (fetched_.empty()) return;
  if (transposed_) std::swap(rows, columns);
  forEachPart(batch, rows, columns, [&](const Shape& shifts, int64_t, int64_t, auto extents) {
    for (const auto& [form, slot] : fetched_) {
      const int64_t bytes = elementBytes_[form];
      const intptr_t start =
          reinterpret_cast<intptr_t>(bases[slot.base]) + slot.offset + shifts[form] * bytes;
      list.add({reinterpret_cast<const char*>(start), rows_.strides[0][form] * bytes, extents[0],
                extents[1] * bytes});
    }
  });
}

}  // namespace frit::cpu
