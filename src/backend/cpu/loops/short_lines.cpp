#include "backend/cpu/loops/short_lines.h"

#include <algorithm>

namespace frit::cpu {
namespace {

/// Longer lines fill their vectors anyway, and larger tables would crowd the cache.
constexpr int64_t kMaxLine = 128;
constexpr int64_t kMaxPlane = 16384;

/// Whether a form goes on from the end of one line to the start of the next.
bool goesOn(const FusedKernel& kernel, const Form& form) {
  return form.strides.end()[-2] == form.strides.back() * kernel.extents.back();
}

bool isSameInAllPlanes(const Form& form) {
  return std::all_of(form.strides.begin(), form.strides.end() - 2,
                     [](int64_t stride) { return stride == 0; });
}

/// Turns an index into the address of a table of its values.
void tabulate(const FusedKernel& kernel, Form& form, PlanWriter& writer) {
  std::vector<int32_t> table;
  for (int64_t line = 0; line < kernel.extents.end()[-2]; ++line) {
    for (int64_t column = 0; column < kernel.extents.back(); ++column)
      table.push_back(
          static_cast<int32_t>(form.offset + line * form.strides.end()[-2] + column * form.strides.back()));
  }
  form.buffer = kWordsBuffer;
  form.offset = writer.list(table).start * static_cast<int64_t>(sizeof(int64_t));
  form.strides.back() = 1;
}

}  // namespace

std::optional<FusedKernel> joinShortLines(const FusedKernel& kernel, PlanWriter& writer) {
  const Shape& extents = kernel.extents;
  if (kernel.parallelAxes < 3 || kernel.parallelAxes < extents.size() || extents.back() > kMaxLine ||
      extents.back() * extents.end()[-2] > kMaxPlane) {
    return {};
  }
  const bool merges = std::ranges::all_of(kernel.code, [&](const Instruction& instruction) {
    if (!instruction.hasForm() || goesOn(kernel, kernel.forms[instruction.slot])) return true;
    return instruction.op == Op::Index && instruction.dtype == DType::Int32 &&
           isSameInAllPlanes(kernel.forms[instruction.slot]);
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
  --joined.parallelAxes;
  return joined;
}

}  // namespace frit::cpu
