#include "backend/cpu/loops/short_lines.h"

#include <algorithm>
#include <numeric>

namespace frit::cpu {
namespace {

/// Longer lines fill their vectors anyway, and larger tables would crowd the cache.
constexpr int64_t kMaxLine = 128;
constexpr int64_t kMaxTable = 16384;

/// Whether a form goes on from the end of one line to the start of the next.
bool goesOn(const FusedKernel& kernel, const Form& form) {
  return form.strides.end()[-2] == form.strides.back() * kernel.extents.back();
}

/// The extents of a table of an index's values: a plane for each value that it has on the other axes.
Shape tableExtents(const FusedKernel& kernel, const Form& form) {
  Shape extents = kernel.extents;
  for (size_t axis = 0; axis + 2 < extents.size(); ++axis)
    extents[axis] = form.strides[axis] == 0 ? 1 : extents[axis];
  return extents;
}

/// Turns an index into the address of that table.
void tabulate(const FusedKernel& kernel, Form& form, PlanWriter& writer) {
  const Shape extents = tableExtents(kernel, form);
  std::vector<int32_t> table;
  Shape at(extents.size());
  do {
    table.push_back(
        static_cast<int32_t>(std::inner_product(at.begin(), at.end(), form.strides.begin(), form.offset)));
  } while (advance(at, extents));
  form = {kWordsBuffer, writer.list(table).start * static_cast<int64_t>(sizeof(int64_t)),
          contiguousStrides(extents)};
  for (size_t axis = 0; axis < extents.size(); ++axis) form.strides[axis] *= extents[axis] > 1 ? 1 : 0;
}

}  // namespace

std::optional<FusedKernel> joinShortLines(const FusedKernel& kernel, PlanWriter& writer) {
  const Shape& extents = kernel.extents;
  const bool isMap = kernel.parallelAxes == extents.size();
  const bool hasPlanes =
      isMap ? extents.size() >= 3
            : extents.size() >= kernel.parallelAxes + 2 && kernel.kind != FusedKernel::Kind::Serial;
  if (!hasPlanes || extents.back() > kMaxLine) {
    return {};
  }
  const bool merges = std::ranges::all_of(kernel.code, [&](const Instruction& instruction) {
    if (!instruction.hasForm() || goesOn(kernel, kernel.forms[instruction.slot])) return true;
    return instruction.op == Op::Index && instruction.dtype == DType::Int32 &&
           numel(tableExtents(kernel, kernel.forms[instruction.slot])) <=
               std::min(kMaxTable, numel(extents) / 2);
  });
  if (!merges) return {};
  FusedKernel joined = kernel;
  for (Instruction& instruction : joined.code) {
    if (instruction.op != Op::Index || goesOn(kernel, kernel.forms[instruction.slot])) continue;
    instruction.op = Op::Load;
    tabulate(kernel, joined.forms[instruction.slot], writer);
  }
  joined.extents.back() *= joined.extents.end()[-2];
  joined.extents.erase(joined.extents.end() - 2);
  for (Form& form : joined.forms) form.strides.erase(form.strides.end() - 2);
  joined.parallelAxes -= isMap ? 1 : 0;
  return joined;
}

}  // namespace frit::cpu
