// Prints the instructions of a CUDA kernel: packs are loaded, each lane runs the scalar body, packs are
// stored.
#pragma once

#include "backend/cuda/kernels/params.h"
#include "backend/cuda/kernels/tuning.h"
#include "emit/printer.h"

namespace frit::cuda {

/// Slot 3 is loaded into in3 or stored from out3. Reduction 7 has its results in r7.
class BodyPrinter : public Printer {
 public:
  using Values = std::vector<ValueNumber>;

  BodyPrinter(const FusedKernel& kernel, const Tuning& tuning, const StepContext& context, Params& params);

  /// Computes `wanted` for `count` lanes, L or R, and then runs `after` for each. Stores and checks need
  /// `condition`, if there is one. It loads the packs that change in the loop, and expects the others in
  /// scope.
  std::string lanes(const Values& wanted, const char* count, const std::string& condition,
                    const std::string& after);
  /// Whether the instruction is a load that moves a pack before the body.
  bool loadsPack(ValueNumber value) const;
  std::string loadPack(ValueNumber value);
  std::string packType(ValueNumber value) const;
  /// Of the first lane.
  std::string address(ValueNumber value);

 private:
  std::string stride(int slot, int axis);
  std::string offset(int slot);
  std::string laneOffset(int slot);
  bool variesByLane(int slot) const;
  Values inOrder(const Values& wanted) const;
  std::string load(ValueNumber value);
  std::string parameter(ValueNumber value);
  std::string carry(ValueNumber value);
  std::string check(ValueNumber value, const std::string& condition);
  std::string compute(ValueNumber value);

  const FusedKernel& kernel_;
  const Tuning& tuning_;
  const StepContext& context_;
  Params& params_;
};

}  // namespace frit::cuda
