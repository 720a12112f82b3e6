// Small tensors whose values follow from sizes and constants, and so are known while planning.
#pragma once

#include <optional>
#include <vector>

#include "expr/stage.h"

namespace frit {

/// The elements in row-major order. Nothing if they depend on an argument's data, or are too many to be
/// arithmetic on sizes. A failed `check` among them throws.
std::optional<std::vector<Scalar>> knownElements(const StageRef& tensor);

/// A stage with these elements, which reach a kernel as parameters.
StageRef knownStage(Shape shape, DType dtype, const std::vector<Scalar>& elements);

}  // namespace frit
