// Cuts: where the runtime must act before the rest of a graph can run.
//
// A lowering cuts the plan to read a value that depends on data, or to run a loop. If it cannot go on without
// the outcome, the cut is *open* and the lowering stops there. The runtime then computes what the cut needs,
// and lowers the graph again with one more *answer*. Stages are pure, so the second lowering makes the same
// ones, and those that the runtime has stored by then are read and not computed again.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "expr/program.h"
#include "lower/registry.h"

namespace frit {

/// Input stages with these arguments are the runtime's to supply: the two words of the call's random key, as
/// `float`s, and then the results of all loops in turn.
constexpr int kRandomKeyArgument = 1 << 24;
constexpr int kRandomKeyWords = 2;
constexpr int kFirstLoopResultArgument = kRandomKeyArgument + kRandomKeyWords;

struct ValueType {
  Shape shape;
  DType dtype = DType::Bool;
  Quantization quantization;
};

struct LoopOperands {
  Operand steps;                   ///< The most that it takes: an int, or an Int64 tensor of rank 0.
  std::vector<StageRef> carried;   ///< Each step replaces them. Their sizes may change.
  std::vector<StageRef> sliced;    ///< Each step sees its own slice along dimension 0.
  std::vector<StageRef> captured;  ///< Each step sees them whole.
  std::vector<ValueType> results;  ///< If the op knows them. Rows that no step gives are then 0.
};

/// Its results are the last carried tensors, and then the joined ones.
struct Loop {
  /// Takes the step's number as a tensor, then the carried tensors, the slices and the captured tensors.
  /// Gives the condition if there is one, the next carried tensors, and a piece of each joined one. It is
  /// lowered later and for many sizes, so it must hold no stage.
  Lower body;
  size_t joined = 1;         ///< How many results are the steps' pieces, joined along dimension 0.
  bool conditional = false;  ///< It ends after a step whose condition is false.
  bool backwards = false;    ///< Slices and pieces go from last to first. It must keep its sizes.

  // Set by Lowering::runLoop.
  size_t carried = 0;
  size_t sliced = 0;
  std::vector<ValueType> results;  ///< Empty if only running it can tell.
  std::optional<int64_t> steps;    ///< How many it takes, unless only running it can tell.
  Device::Kind device = Device::CPU;
  std::string file;
  Origin origin;
};

struct Cut {
  /// The one tensor whose elements are the answer. For a loop: its steps, and its other operands in order.
  std::vector<StageRef> operands;
  std::vector<StageRef>
      live;  ///< What the rest of the graph may use. If one is missing, it is computed twice.
  std::optional<Loop> loop;
};

struct Cuts {
  /// For each open cut so far: the bits of its values, or for each result of a loop its dtype, rank and
  /// sizes.
  std::span<const Shape> answers;
  bool guesses = false;  ///< Make up the answers that are missing, to learn the results' dtypes and ranks.

  // Set by the lowering.
  std::vector<Cut> made;  ///< Those after the last answer.
  bool open = false;      ///< The last one is open, so the program has no outputs. Or an answer was made up.
  bool random = false;    ///< The program reads the random key.
};

/// Ends a lowering at an open cut.
struct OpenCut {};

/// Lowers the body of a loop, for arguments that are Input or Constant stages.
Program lowerBody(const Loop& loop, const Operand::List& arguments, Cuts& cuts);

}  // namespace frit
