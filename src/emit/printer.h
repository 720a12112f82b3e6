// Prints instructions as C++ that serves every target. What differs between targets lives in their preludes.
#pragma once

#include <string>
#include <vector>

#include "expr/kernel.h"
#include "expr/program.h"

namespace frit {

/// The type of an element in memory, such as "bf16".
const char* elementType(DType dtype);
/// The type that holds a value, such as "f32" for a bf16, or "vf32" if it is a vector.
std::string valueType(DType dtype, bool isVector);
/// Exact, and in the dtype's compute type.
std::string literalText(DType dtype, Scalar value);
/// The prelude's function object for an op, such as "Add".
std::string combinerName(Op op);

/// Value 7 is called v7. It is a scalar or a vector. A loop that is unrolled holds several copies of each
/// vector, called v7a, v7b and so on.
class Printer {
 public:
  static constexpr int kNoCopy = -1;

  Printer(const Kernel& code, std::vector<bool> vectors, const std::vector<Origin>& origins)
      : code_(code), vectors_(std::move(vectors)), origins_(origins) {}

  bool isVector(ValueNumber value) const { return value >= 0 && vectors_[value]; }
  std::string type(ValueNumber value) const { return valueType(code_[value].dtype, vectors_[value]); }
  /// A constant is its literal, and needs no definition.
  std::string name(ValueNumber value, int copy = kNoCopy) const;
  /// Like `name`, but a scalar is spread over the lanes if `asVector`.
  std::string name(ValueNumber value, int copy, bool asVector) const;
  /// What computes a Cast, a Select or any later op from its operands.
  std::string expression(ValueNumber value, int copy) const;
  /// A line that defines a value. Its comment names the graph op, where that is not the previous line's.
  std::string define(ValueNumber value, int copy, const std::string& expression);

 private:
  const Kernel& code_;
  std::vector<bool> vectors_;
  const std::vector<Origin>& origins_;
  int lastOrigin_ = -1;
};

}  // namespace frit
