// Op schemas: which operands an overload takes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lower/values/operand.h"

namespace frit {

class Schema {
 public:
  /// Reads text such as "aten::sum(Tensor self, int[]? dim, bool keepdim=False)".
  explicit Schema(std::string_view text);

  const std::string& text() const { return text_; }
  std::string_view name() const;
  /// Whether the operands have the right kinds, and every parameter after them has a default.
  bool fits(const Operand::List& operands) const;
  void appendDefaults(Operand::List& operands) const;

 private:
  enum class Kind : uint8_t { Tensor, Scalar, Int, Float, Bool, String, Any };

  struct Parameter {
    Kind kind = Kind::Any;
    bool list = false;
    bool optional = false;
    bool optionalItems = false;
    std::optional<Operand> defaultValue;
  };

  static Kind parseKind(std::string_view type);
  static Parameter parseParameter(std::string_view text);
  static bool fits(Kind kind, const Operand& operand);
  static bool fits(const Parameter& parameter, const Operand& operand);

  std::string text_;
  std::vector<Parameter> parameters_;
};

}  // namespace frit
