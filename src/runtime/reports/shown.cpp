#include "runtime/reports/shown.h"

#include <algorithm>

namespace frit {

void appendShown(BackendJob& shown, BackendJob part, int firstHidden, int endHidden, const char* ending) {
  Schedule& all = shown.schedule;
  shown.precision = part.precision;
  const auto shift = [](int& number, size_t amount) { number += number < 0 ? 0 : static_cast<int>(amount); };
  if (ending != nullptr && !part.schedule.kernels.empty()) part.schedule.kernels.back().ending = ending;
  for (FusedKernel& kernel : part.schedule.kernels) {
    for (Form& form : kernel.forms) shift(form.buffer, all.buffers.size());
    for (Instruction& instruction : kernel.code) shift(instruction.origin, shown.origins.size());
    for (Failure& failure : kernel.failures) shift(failure.origin, shown.origins.size());
    for (int& origin : kernel.origins) shift(origin, shown.origins.size());
    all.kernels.push_back(std::move(kernel));
  }
  for (Buffer& buffer : part.schedule.buffers) {
    if (buffer.kind == Buffer::Kind::Argument && buffer.argument >= endHidden) {
      buffer.argument -= endHidden - firstHidden;
    } else if (buffer.kind == Buffer::Kind::Argument && buffer.argument >= firstHidden) {
      buffer.kind = Buffer::Kind::Workspace;
    }
    all.buffers.push_back(std::move(buffer));
  }
  all.workspaceBytes = std::max(all.workspaceBytes, part.schedule.workspaceBytes);
  shown.origins.insert(shown.origins.end(), part.origins.begin(), part.origins.end());
}

}  // namespace frit
