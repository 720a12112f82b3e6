// What a library with a planner holds of its model, and how that is packed into bytes.
//
// The bytes are read only by the planner that the same build linked, so they have no version and no checks.
#pragma once

#include <functional>

#include "backend/cpu/machine.h"
#include "base/dtype.h"
#include "graph/ir.h"
#include "jit/host_compiler.h"

namespace frit::aot {

struct ArgumentType {
  bool isScalar = false;
  DType dtype = DType::Bool;
  int rank = 0;
  Quantization quantization;
  Scalar value;  ///< Of a scalar.

  static ArgumentType of(const std::vector<Argument>& arguments, size_t position);
  /// A contiguous tensor, or else the scalar.
  Argument with(void* data, const Shape& sizes) const;
};

struct FoldedConstant {
  Digest stage;
  std::optional<Tensor> value;
};

struct StoredForm {
  int64_t weight = 0;  ///< Its number among the tensors of the graph, and then the folded constants.
  Digest recipe;
  int64_t offset = 0;
};

/// What the targets share.
struct Bundle {
  ir::Graph graph;
  std::vector<ArgumentType> inputs;
  std::vector<DType> outputs;
  std::vector<FoldedConstant> folded;
  std::vector<StoredForm> forms;
};

struct TargetBundle {
  HostTarget target;
  cpu::Machine machine;
  std::vector<Digest> kernels;  ///< The keys, in the order of the library's table.
};

/// The inverse of built::takeNumber.
void putNumber(std::string& bytes, int64_t number);

/// `keep` stores the elements of a tensor in the weights file, and returns their offset.
std::string pack(Bundle bundle, const std::function<int64_t(const char*, int64_t)>& keep);
std::string pack(TargetBundle bundle);
/// The tensors lie in `weights`. They are also appended to `tensors`, in the order that forms count them.
Bundle unpackBundle(const char* bytes, const char* weights, std::vector<Tensor>& tensors);
TargetBundle unpackTarget(const char* bytes);

}  // namespace frit::aot
