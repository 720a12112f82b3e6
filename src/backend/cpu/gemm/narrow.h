// Chooses where a product's operands are narrower than float32, and describes such products.
// docs/precision.md has the rules, and templates/cpu/narrow/layout.h the forms.
#pragma once

#include "backend/cpu/gemm/core.h"

namespace frit::cpu {

/// Whether it has instructions that multiply bfloat16s faster than floats.
bool multipliesPairs(const HostTarget& target);

/// The narrow core for calls with so many rows, if the precision or the factors' own types permit one and it
/// pays. The product must be turned as it will run.
std::optional<run::Core> chooseNarrowCore(const Product& product, int64_t rows, const PlanWriter& writer);

/// The dtype in which the core would read the left factor where it lies, if there is one.
std::optional<DType> preferredRowType(const Product& product, int64_t rows, const PlanWriter& writer);

/// Asks for the kernel that encodes bands. Unless `isPacked`, the step needs room for that too.
void requestEncoder(run::Core& core, const Product& product, bool isPacked, PlanWriter& writer);

/// For tiles of at most so many rows and columns. Unless `isPacked`, the caller packs the right matrix.
run::Gemm describeNarrowGemm(const Product& product, run::Core core, int64_t rows, int64_t columns,
                             bool isPacked, PlanWriter& writer);

/// Adds nothing if no narrow core suits the product.
std::optional<Method> addNarrowSteps(Product product, PlanWriter& writer);

}  // namespace frit::cpu
