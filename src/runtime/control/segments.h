// Segments: the parts of a plan that each end at a cut. See lower/cuts.h.
//
// The kernels of a plan with segments take more arguments than its call has. Between the inputs and the
// outputs come the words of the random key, and then each tensor that a segment stores or a loop gives.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "backend/backend.h"
#include "lower/cuts.h"
#include "runtime/control/call_memory.h"
#include "runtime/control/random_key.h"

namespace frit {

class LoopPlan;

/// Where an operand of a cut lies once its segment has run.
struct CutOperand {
  ValueType type;
  Shape strides;
  std::optional<Tensor> constant;  ///< Itself, or else:
  int argument = 0;
  int64_t offset = 0;  ///< In bytes.

  /// A view of it, given the address of its argument.
  Tensor at(void* address, Device device) const;
};

struct Segment {
  std::vector<ValueType> stored;  ///< Its kernels write them to the next arguments.
  std::unique_ptr<Executable> executable;
  std::vector<CutOperand> operands;
  std::shared_ptr<const LoopPlan> loop;  ///< Without one, the elements of the operand are the answer.
  std::vector<int> uses;                 ///< The arguments that it reads or writes.
  std::vector<int> releases;             ///< Those among them that nothing needs after it.
};

/// Which argument holds what the segments so far have computed.
class StoredStages {
 public:
  StoredStages(int inputs, Device device)
      : inputs_(inputs), arguments_(inputs + kRandomKeyWords), device_(device) {}

  /// How many come before the outputs.
  int arguments() const { return arguments_; }
  /// Makes the program read what is stored.
  void supply(Program& program) const;
  /// Gives the next arguments to what the segment before `cut` must store, and notes in `segment` where the
  /// cut's operands will lie. `wanted` is the result of stagesToStore, and has had its constants folded.
  std::vector<Result> store(const Program& program, const std::vector<StageRef>& wanted, const Cut& cut,
                            std::span<const ArgumentFacts> facts, Segment& segment);

 private:
  /// Whether the tensor at that position among those wanted can be used where it lies.
  bool serves(const CutOperand& place, size_t position, const Cut& cut,
              std::span<const ArgumentFacts> facts) const;

  int inputs_;
  int arguments_;
  Device device_;
  std::unordered_map<Digest, int, DigestHash> stages_;
  std::vector<int> loopResults_;
};

/// The operands of a cut, and those stages on the way to them that the rest of the graph also reads.
std::vector<StageRef> stagesToStore(const Program& program, const Cut& cut);

/// Fills in the `releases` of a call's last segments, given the program for what follows them.
void releaseAfterLastUse(std::vector<Segment>& segments, const Program& rest);

/// What one call has computed on its way through the segments.
class Progress {
 public:
  Progress(std::span<void* const> inputs, CallMemory::Spare& spare, Queue queue);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Only a call that has random ops takes a key from the sequence.
  void needKey();
  void run(const Segment& segment);
  /// Of all the arguments that come before the outputs.
  const std::vector<void*>& addresses() const { return addresses_; }
  const std::vector<Shape>& answers() const { return answers_; }

 private:
  void hold(Tensor tensor);

  CallMemory memory_;
  RandomKey key_{};
  bool hasKey_ = false;
  std::vector<void*> addresses_;
  std::unordered_map<size_t, Tensor> held_;  ///< By argument.
  std::vector<Shape> answers_;
};

}  // namespace frit
