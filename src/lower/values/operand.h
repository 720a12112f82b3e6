// What a graph value is while the graph is being lowered.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "expr/stage.h"

namespace frit {

struct Number;

/// Gives the value of a number that kernels compute, at the price of a plan that serves only that value.
class NumberReader {
 public:
  virtual Scalar read(const Number& number) = 0;

 protected:
  ~NumberReader() = default;
};

/// A Python bool, int or float. A traced graph's scalar constants and size tensors are Numbers too.
struct Number {
  DType dtype = DType::Int64;  ///< Bool, Int64 or Float64.
  mutable Scalar value;        ///< With `runtime`, it is right only once `real` or `integer` has been called.
  /// It follows from a size or a scalar argument, so it must not reach a kernel's source.
  bool varying = false;
  /// Set if it follows from a `float` argument or from data: how a kernel computes it, whatever those are.
  Expr runtime;
  NumberReader* read = nullptr;  ///< Goes with `runtime`.

  /// The number as an expression: a literal, a parameter or `runtime`. Prefer this to reading the value.
  Expr expr(DType as) const;
  double real() const;
  int64_t integer() const;
};

/// None, a number, a string, a tensor, or a list or tuple of these. Each accessor fails on another kind.
class Operand {
 public:
  using List = std::vector<Operand>;

  Operand() = default;
  Operand(Number number) : value_(std::move(number)) {}
  Operand(bool value);
  Operand(int value) : Operand(int64_t{value}) {}
  Operand(int64_t value);
  Operand(double value);
  Operand(std::string text) : value_(std::move(text)) {}
  Operand(const char* text) : value_(std::string(text)) {}
  /// A null stage is None.
  Operand(StageRef tensor);
  Operand(List list) : value_(std::make_shared<List>(std::move(list))) {}
  Operand(const Shape& integers);

  bool isNone() const { return std::holds_alternative<std::monostate>(value_); }
  bool isNumber() const { return std::holds_alternative<Number>(value_); }
  bool isString() const { return std::holds_alternative<std::string>(value_); }
  bool isTensor() const { return std::holds_alternative<StageRef>(value_); }
  bool isList() const { return std::holds_alternative<std::shared_ptr<List>>(value_); }

  const Number& number() const;
  int64_t integer() const { return number().integer(); }
  double real() const { return number().real(); }
  bool boolean() const { return integer() != 0; }
  DType dtype() const { return dtypeWithCode(integer()); }
  const std::string& string() const;
  /// A number becomes a tensor of rank 0.
  StageRef tensor() const;
  const List& list() const;
  /// A single integer counts as a list of one.
  Shape integers() const;
  /// Copies of a list share its items, as in Python, so all of them grow.
  void append(Operand item) const;

 private:
  std::variant<std::monostate, Number, std::string, StageRef, std::shared_ptr<List>> value_;
};

/// The operand's type, for messages: "Tensor", "int", "None", "list" and so on.
const char* kindName(const Operand& operand);
/// An int that follows from sizes.
Operand varyingInteger(int64_t value);
/// Maps a dimension in [-rank, rank) to [0, rank), or fails. Rank 0 counts as 1, as in PyTorch.
int64_t wrapDim(int64_t dim, int64_t rank);

}  // namespace frit
