#include "contraction/expansion.h"

#include <algorithm>

#include "contraction/convolution.h"

namespace frit {
namespace {

/// A smaller temporary stays in the second-level caches anyway.
constexpr int64_t kMinExpandedBytes = 640 << 10;

std::vector<int> storedBuffers(const FusedKernel& kernel) {
  std::vector<int> buffers;
  for (const Instruction& store : kernel.code) {
    if (store.op == Op::Store) buffers.push_back(kernel.forms[store.slot].buffer);
  }
  return buffers;
}

bool isExpansion(const FusedKernel& first, const FusedKernel& second, const Schedule& schedule) {
  const auto mentions = [](const FusedKernel& kernel, int buffer) {
    return std::ranges::count(kernel.forms, buffer, &Form::buffer);
  };
  const auto isOwnTemporary = [&](int buffer) {
    return schedule.buffers[buffer].kind == Buffer::Kind::Workspace &&
           mentions(first, buffer) + mentions(second, buffer) == 1;
  };
  if (first.kind != FusedKernel::Kind::Contraction || second.kind != first.kind || first.linked ||
      second.linked)
    return false;
  const std::vector<int> handed = storedBuffers(first);
  if (handed.size() != 1 || !std::ranges::all_of(storedBuffers(second), isOwnTemporary)) return false;
  const Buffer& buffer = schedule.buffers[handed[0]];
  if (buffer.kind != Buffer::Kind::Workspace || buffer.bytes() < kMinExpandedBytes) return false;
  const std::optional<Product> product = asContraction(second);
  const std::optional<Convolution> convolution = product ? asConvolution(*product) : std::nullopt;
  if (!convolution || !convolution->isDepthwise || convolution->image().form.buffer != handed[0])
    return false;
  int64_t uses = 0;
  for (const FusedKernel& kernel : schedule.kernels) uses += mentions(kernel, handed[0]);
  return uses == 2;
}

}  // namespace

void linkExpansions(Schedule& schedule) {
  std::vector<FusedKernel>& kernels = schedule.kernels;
  for (size_t k = 0; k + 1 < kernels.size(); ++k) {
    const bool isFree = k == 0 || !kernels[k - 1].linked;
    if (isFree && isExpansion(kernels[k], kernels[k + 1], schedule)) kernels[k].linked = true;
  }
}

}  // namespace frit
