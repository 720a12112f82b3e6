// The op registry: for each op a schema, a class and a lowering to stages.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lower/values/operand.h"

namespace frit {

enum class OpClass {
  Elementwise,
  View,  ///< Its results are Compute stages that only load from the first operand, and they alias it.
  Creation,
  Rearranging,
  Indexing,
  Reduction,
  Normalising,
  Contraction,
  Window,
  Quantized,
  Folded,  ///< Evaluated while planning.
  Custom,
};

class Lowering;

/// One use of an op. It has an operand for each parameter of the schema, with defaults filled in.
class Call {
 public:
  Call(Lowering& lowering, Operand::List operands) : lowering_(lowering), operands_(std::move(operands)) {}

  const Operand& operator[](size_t position) const { return operands_.at(position); }
  const Operand::List& operands() const { return operands_; }
  /// Lowers another op, overrides included. This is how composite ops are written.
  Operand op(std::string_view name, Operand::List operands) const;
  Lowering& lowering() const { return lowering_; }

 private:
  Lowering& lowering_;
  Operand::List operands_;
};

/// Returns a list for an op with several results. Errors are thrown with `fail`, and need not name the op.
using Lower = std::function<Operand(const Call&)>;

/// What the files of op families register with.
class Registrar {
 public:
  /// Adds an overload. `schema` is ATen's, without the results and alias marks:
  ///     "aten::sum(Tensor self, int[]? dim, bool keepdim=False, ScalarType? dtype=None)"
  /// Graph text has no overload names, so a call takes the first overload whose parameters fit its
  /// operands. A Tensor parameter also takes a number, and an int[] a single int. The in-place form, such
  /// as "aten::add_", needs no entry.
  virtual void add(std::string_view schema, OpClass opClass, Lower lower) = 0;
  /// Makes `name` another name for all the overloads of `existing`.
  virtual void alias(std::string_view name, std::string_view existing) = 0;
  /// Gives an op a lowering of its own on one kind of device. It declines a call by returning None.
  virtual void addOverride(std::string_view name, Device::Kind device, Lower lower) = 0;

  /// `add`, for overloads of one class.
  auto adder(OpClass opClass) {
    return [this, opClass](std::string_view schema, Lower lower) { add(schema, opClass, std::move(lower)); };
  }

 protected:
  ~Registrar() = default;
};

/// Registers the built-in ops. It is defined with them, in src/ops/families.cpp.
void registerFamilies(Registrar& registrar);

/// Registers a user's ops or overrides: all of them, or none if `add` throws. Their overloads come before
/// existing ones. Lowerings that have begun do not see them.
void extendRegistry(const std::function<void(Registrar&)>& add);

struct OpListing {
  std::string name;
  OpClass opClass;
  std::vector<std::string> schemas;
};

/// Every registered op, by name.
std::vector<OpListing> listOps();
const char* name(OpClass opClass);
/// Goes up with each op or override that a user registers. It is part of the key of a compiled graph.
int64_t registryVersion();

}  // namespace frit
