// Collects a kernel's instructions, simplifying them and sharing equal ones.
#pragma once

#include <unordered_map>
#include <vector>

#include "fuse/axes.h"
#include "fuse/schedule.h"

namespace frit {

class KernelWriter {
 public:
  explicit KernelWriter(Axes axes) : axes_(std::move(axes)) {}

  /// For an op that has no address form. Returns an earlier value if that is the same.
  ValueNumber add(Instruction instruction);
  /// For an Index, Load or Store. `offset` is affine in the axes.
  ValueNumber add(Instruction instruction, int buffer, const Index& offset);
  ValueNumber apply(Op op, DType dtype, ValueNumber a, ValueNumber b = -1, ValueNumber c = -1);
  ValueNumber constant(DType dtype, int64_t value);
  /// Each call gives a new slot: two parameters that are equal for these sizes may differ for others.
  ValueNumber parameter(DType dtype, Scalar value);
  int failure(Failure failure);

  const Instruction& operator[](ValueNumber value) const { return code_[value]; }
  bool isConstant(ValueNumber value, int64_t bits) const;

  /// Drops what is unused, and numbers the slots.
  FusedKernel finish() const;

  /// The graph op that new instructions belong to.
  int origin = -1;

 private:
  struct Address {
    int buffer;
    Index offset;
  };

  ValueNumber simplify(const Instruction& instruction);

  Axes axes_;
  Kernel code_;
  std::vector<Address> addresses_;  ///< By slot, until `finish`.
  std::vector<Scalar> parameters_;
  std::vector<Failure> failures_;
  std::unordered_map<Digest, ValueNumber, DigestHash> numbers_;
  std::unordered_multimap<uint64_t, int> addressSlots_;
  std::vector<int64_t> words_;
};

}  // namespace frit
