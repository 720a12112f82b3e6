// A weight has one owner: its tensor, which all copies of that Tensor share. The owner holds the forms that
// are derived from the weight, so they serve every plan, go when it goes, and are never found by an address.
#pragma once

#include <frit/tensor.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/hash.h"

namespace frit {

/// The weight's elements as some kernel wants them: packed, transformed or quantized.
struct DerivedForm {
  std::shared_ptr<void> memory;
  std::once_flag filling;
  std::atomic<bool> isFilled = false;
};

/// The same memory with a new owner, which has no forms yet.
Tensor withNewOwner(const Tensor& weight);
/// The form that `recipe` names. The first call for it reserves `bytes`, which the caller must fill.
std::shared_ptr<DerivedForm> derivedForm(const Tensor& weight, const Digest& recipe, int64_t bytes);

}  // namespace frit
