// Custom ops, and lowerings of any op for one kind of device.
#pragma once

#include <frit/te.h>

namespace frit {

/// An operand or a result of an op that is being lowered. It is valid only during that lowering. Each
/// accessor fails on a value of another kind.
class FRIT_API OpValue {
 public:
  OpValue(std::nullopt_t);
  OpValue(const te::BufHandle& tensor);
  OpValue(bool value);
  OpValue(int value) : OpValue(int64_t{value}) {}
  OpValue(int64_t value);
  OpValue(double value);
  OpValue(const std::string& text);
  OpValue(const char* text) : OpValue(std::string(text)) {}
  OpValue(DType dtype);
  /// A list, or the results of an op that has several.
  OpValue(const std::vector<OpValue>& items);

  bool isNone() const;
  /// A number becomes a tensor of rank 0.
  te::BufHandle tensor() const;
  /// A number for use in a formula. Unlike `real`, it does not recompile for each value of a graph input.
  te::ExprHandle scalar(DType dtype) const;
  int64_t integer() const;
  double real() const;
  DType dtype() const;
  std::string string() const;
  std::vector<OpValue> list() const;

 private:
  friend struct OpValues;
  OpValue() = default;
  std::shared_ptr<const void> impl_;
};

/// One use of an op. It has an operand for each parameter of the schema, with defaults filled in.
class FRIT_API OpCall {
 public:
  virtual size_t size() const = 0;
  virtual OpValue operator[](size_t position) const = 0;
  /// Lowers another op. An override that calls its own op gets the lowering that it replaced.
  virtual OpValue op(const std::string& name, const std::vector<OpValue>& operands) const = 0;

 protected:
  ~OpCall() = default;
};

/// It runs whenever a graph is planned, on any thread, and must let every exception pass through it.
using OpLowering = std::function<OpValue(const OpCall&)>;

/// `schema` is like "my::scale(Tensor x, float by=2.0)". It replaces an earlier op with the same schema.
FRIT_API void registerOp(const std::string& schema, OpLowering lowering);
/// Lowers the op `name` differently on one kind of device. Returning `std::nullopt` declines a call.
FRIT_API void registerOverride(const std::string& name, Device::Kind device, OpLowering lowering);

}  // namespace frit
