// A plan: what one annotated graph runs for one set of sizes.
#pragma once

#include <optional>

#include "base/counters.h"
#include "graph/ir.h"
#include "runtime/constants.h"
#include "runtime/control/segments.h"
#include "runtime/overlap.h"

namespace frit {

/// What an input is, as far as the annotated graph says.
struct InputKind {
  DType dtype = DType::Bool;
  int rank = -1;  ///< -1 for a scalar.
};

/// All that the plans of one annotated graph have in common.
struct AnnotatedGraph {
  std::shared_ptr<Devices> devices;
  ir::Graph graph;
  std::vector<std::string> inputNames;
  std::vector<InputKind> inputs;
  Device device;
  bool fusing = true;
  Precision precision = Precision::Exact;
  /// For the body of a loop, this stands in for `graph`.
  std::function<Program(Operand::List arguments, Cuts& cuts)> lower;
};

/// The arguments that a plan is for. Planning reads none of the tensors' elements.
struct CallArguments {
  Arguments inputs;
  std::optional<Arguments> outputs;  ///< Empty if the call allocates them.
  std::vector<Overlap> overlaps;
  // For a plan that goes on from an open one: the call's answers so far, and what that plan left stored.
  std::span<const Shape> answers;
  const StoredStages* stored = nullptr;
};

struct Plan {
  std::vector<Segment> segments;       ///< They run first.
  std::optional<StoredStages> stored;  ///< Set if its kernels take the further arguments of segments.h.
  bool random = false;
  bool open = false;  ///< Its last segment gives an answer, and the plan for that does the rest.

  std::unique_ptr<Executable> executable;
  std::vector<ValueType> outputs;
  std::vector<Extent> extents;  ///< Of the arguments that could overlap; empty if none is written.
  bool readFloats = false;      ///< It serves only these values of the `float` inputs.
  std::vector<Counter*> counters;
  std::vector<std::shared_ptr<const Tensor>> constants;

  /// The memory that it shares with no other plan.
  int64_t ownBytes() const;
  /// See Executable::settle.
  void settle() const;
};

/// Runs the whole pipeline. With `job` it also hands over what the kernels were made from. If not
/// `compiles`, the plan has no executable.
Plan makePlan(const AnnotatedGraph& annotated, const CallArguments& passed, FoldedConstants& folded,
              BackendJob* job, bool compiles = true);

}  // namespace frit
