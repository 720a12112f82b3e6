// The strides that eager PyTorch gives tensors. They decide what aliases what, not how Frit lays out memory.
#pragma once

#include <vector>

#include "base/shape.h"
#include "lower/values/operand.h"

namespace frit {

/// torch.memory_format, by its codes.
enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// From a code, or None for Preserve.
MemoryFormat memoryFormat(const Operand& code);
bool suitsRank(MemoryFormat format, size_t rank);
/// Fails if the format does not suit the rank.
Shape formatStrides(const Shape& sizes, MemoryFormat format);
bool hasFormat(const Shape& sizes, const Shape& strides, MemoryFormat format);
/// The format that convolutions and the like pass on from an operand to their result.
MemoryFormat suggestedFormat(const Shape& sizes, const Shape& strides);
/// The strides of an elementwise result. Each operand has a stride for each dimension, 0 where it is
/// broadcast.
Shape elementwiseStrides(const Shape& sizes, const std::vector<Shape>& operands);
/// Whether other strides can give the same elements, in order, the shape `target`.
bool canView(const Shape& sizes, const Shape& strides, const Shape& target);

}  // namespace frit
