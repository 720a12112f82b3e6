// A kernel's body as a flat list of instructions. It holds no sizes, so one kernel serves many shapes.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "expr/op.h"

namespace frit {

/// The position of an instruction in its kernel, which also names its result. -1 is none.
using ValueNumber = int;

/// Operands and slots, for the ops that are not plain functions of their operands:
///
///   Parameter  `slot` counts the kernel's parameters.
///   Index      The value of address form `slot`.
///   Load       The element at form `slot` plus operand 0, if any. Where operand 1 is false it is 0.
///   Store      Writes operand 2 at form `slot` plus operand 0, if any.
///   Check      Operand 0 where operand 1 holds, else 0. That is failure `slot`, unless operand 2 is false.
///   Reduce     Combines operand 0 over the loop. If `combine` is Carry, it is the last value of operand 0,
///              which each step hands to the Carry in operand 1.
///   Carry      Operand 0 in the first step of the loop.
struct Instruction {
  Op op = Op::Constant;
  DType dtype = DType::Bool;  ///< Of the result, or of the element that a Store writes.
  Op combine = Op::Add;
  bool inLoop = false;  ///< It runs for each step along the reduced axes.
  std::array<ValueNumber, 3> operands{-1, -1, -1};
  int slot = -1;
  Scalar literal;   ///< Constant.
  int origin = -1;  ///< The graph op, for comments. No key includes it.

  bool isAccess() const { return op == Op::Load || op == Op::Store; }
  /// An access with neither a computed offset nor a guard.
  bool isPlainAccess() const { return isAccess() && operands[0] < 0 && operands[1] < 0; }
  bool hasForm() const { return isAccess() || op == Op::Index; }
  /// Whether it must run although nothing uses its result.
  bool hasEffect() const { return op == Op::Store || op == Op::Check || combine == Op::Carry; }
};

/// Each instruction comes after its operands, and the stores come last.
using Kernel = std::vector<Instruction>;

/// Appends integers that are equal only for equal instructions.
void spell(const Instruction& instruction, std::vector<int64_t>& words);

/// For each instruction, how many passes over the reduced axes must end before it can run.
std::vector<int> passesBefore(const Kernel& kernel);

/// The reductions and the effects in each pass over the reduced axes.
std::vector<std::vector<ValueNumber>> goalsByPass(const Kernel& kernel);

/// Roughly, the vector instructions for one element of each axis.
int64_t costOf(const Kernel& kernel);

/// The instructions that `wanted` need, themselves included, in order. The search stops at `known` values.
std::vector<ValueNumber> dependencies(const Kernel& kernel, const std::vector<ValueNumber>& wanted,
                                      const std::vector<bool>& known);

}  // namespace frit
