#include "backend/cpu/conv/window_step.h"

#include <algorithm>
#include <optional>

#include "backend/cpu/loops/loop_step.h"

namespace frit::cpu {
namespace {

/// Longer lines fill their vectors anyway, and larger tables would crowd the cache.
constexpr int64_t kMaxLine = 128;
constexpr int64_t kMaxPlane = 16384;

/// Whether a form goes on from the end of one line to the start of the next.
bool continues(const FusedKernel& kernel, const Form& form) {
  return form.strides.end()[-2] == form.strides.back() * kernel.extents.back();
}

bool isSameInAllPlanes(const Form& form) {
  return std::all_of(form.strides.begin(), form.strides.end() - 2,
                     [](int64_t stride) { return stride == 0; });
}

/// Short lines waste lanes, and each costs as much to start as a few vectors do to compute. So the indices
/// that tell where the padding is are loaded from tables of one plane, which makes that plane a single line.
class WindowStep : public Step {
 public:
  WindowStep(FusedKernel kernel, StepContext& context) {
    for (Instruction& instruction : kernel.code) {
      if (instruction.op != Op::Index || continues(kernel, kernel.forms[instruction.slot])) continue;
      instruction.op = Op::Load;
      tabulate(kernel, kernel.forms[instruction.slot]);
    }
    kernel.extents.back() *= kernel.extents.end()[-2];
    kernel.extents.erase(kernel.extents.end() - 2);
    for (Form& form : kernel.forms) form.strides.erase(form.strides.end() - 2);
    --kernel.parallelAxes;
    loops_.emplace(kernel, tune(kernel, context.target), context);
  }

  void run(char* const* bases) const override { loops_->run(bases); }

 private:
  /// Turns an index into the address of a table of its values.
  void tabulate(const FusedKernel& kernel, Form& form) {
    std::vector<int32_t>& table = tables_.emplace_back();
    for (int64_t line = 0; line < kernel.extents.end()[-2]; ++line) {
      for (int64_t column = 0; column < kernel.extents.back(); ++column)
        table.push_back(
            static_cast<int32_t>(form.offset + line * form.strides.end()[-2] + column * form.strides.back()));
    }
    form.offset = reinterpret_cast<intptr_t>(table.data());
    form.strides.back() = 1;
  }

  std::vector<std::vector<int32_t>> tables_;
  std::optional<LoopStep> loops_;
};

}  // namespace

std::unique_ptr<Step> makeWindowStep(const FusedKernel& kernel, StepContext& context) {
  const Shape& extents = kernel.extents;
  if (kernel.parallelAxes < 3 || kernel.parallelAxes < extents.size() || extents.back() > kMaxLine ||
      extents.back() * extents.end()[-2] > kMaxPlane) {
    return nullptr;
  }
  const bool merges = std::ranges::all_of(kernel.code, [&](const Instruction& instruction) {
    if (!instruction.hasForm() || continues(kernel, kernel.forms[instruction.slot])) return true;
    return instruction.op == Op::Index && instruction.dtype == DType::Int32 &&
           isSameInAllPlanes(kernel.forms[instruction.slot]);
  });
  return merges ? std::make_unique<WindowStep>(kernel, context) : nullptr;
}

}  // namespace frit::cpu
