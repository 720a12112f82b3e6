// Users' ops and overrides: <frit/ops.h> on top of the registry.
#include <frit/ops.h>

#include "base/error.h"
#include "loopnest/handles.h"
#include "loopnest/stages.h"
#include "lower/registry.h"

namespace frit {

struct OpValues {
  struct Held {
    Operand operand;
    std::weak_ptr<const void> lease;
  };

  /// It lives while this thread runs a user's lowering. Stages belong to one plan, and in a later one they
  /// would name other tensors' memory.
  static inline thread_local std::weak_ptr<const void> lease;

  static const Operand& open(const OpValue& value) {
    const auto& [operand, ownLease] = *static_cast<const Held*>(value.impl_.get());
    const bool hasStages =
        operand.isTensor() || operand.isList() || (operand.isNumber() && operand.number().runtime);
    if (hasStages && ownLease.expired()) fail("an OpValue is used outside the lowering that made it");
    return operand;
  }

  static Operand::List open(const std::vector<OpValue>& values) {
    Operand::List operands;
    for (const OpValue& value : values) operands.push_back(open(value));
    return operands;
  }

  static OpValue wrap(Operand operand) {
    OpValue value;
    value.impl_ = std::make_shared<const Held>(Held{std::move(operand), lease});
    return value;
  }
};

namespace {

class UserCall final : public OpCall {
 public:
  explicit UserCall(const Call& call) : call_(call) {}

  size_t size() const override { return call_.operands().size(); }

  OpValue operator[](size_t position) const override {
    if (position >= size()) fail("there is no operand {}: the op has {}", position, size());
    return OpValues::wrap(call_[position]);
  }

  OpValue op(const std::string& name, const std::vector<OpValue>& operands) const override {
    return OpValues::wrap(call_.op(name, OpValues::open(operands)));
  }

 private:
  const Call& call_;
};

Lower userLowering(const std::string& name, OpLowering lowering) {
  if (!lowering) fail("the lowering of {} is empty", name);
  return [lowering = std::move(lowering)](const Call& call) {
    const auto lease = std::make_shared<const int>();
    if (OpValues::lease.expired()) OpValues::lease = lease;
    return OpValues::open(lowering(UserCall(call)));
  };
}

}  // namespace

OpValue::OpValue(std::nullopt_t /*none*/) : OpValue(OpValues::wrap({})) {}
OpValue::OpValue(const te::BufHandle& tensor)
    : OpValue(OpValues::wrap(loopnest::stageFor(te::Handles::open(tensor)))) {}
OpValue::OpValue(bool value) : OpValue(OpValues::wrap(value)) {}
OpValue::OpValue(int64_t value) : OpValue(OpValues::wrap(value)) {}
OpValue::OpValue(double value) : OpValue(OpValues::wrap(value)) {}
OpValue::OpValue(const std::string& text) : OpValue(OpValues::wrap(text)) {}
OpValue::OpValue(DType dtype) : OpValue(scalarTypeCode(dtype)) {}
OpValue::OpValue(const std::vector<OpValue>& items) : OpValue(OpValues::wrap(OpValues::open(items))) {}

bool OpValue::isNone() const { return OpValues::open(*this).isNone(); }
int64_t OpValue::integer() const { return OpValues::open(*this).integer(); }
double OpValue::real() const { return OpValues::open(*this).real(); }
DType OpValue::dtype() const { return OpValues::open(*this).dtype(); }
std::string OpValue::string() const { return OpValues::open(*this).string(); }

te::BufHandle OpValue::tensor() const {
  return te::Handles::buffer(loopnest::bufferFor(OpValues::open(*this).tensor(), OpValues::lease));
}

te::ExprHandle OpValue::scalar(DType dtype) const {
  const Number& number = OpValues::open(*this).number();
  return number.runtime ? te::cast(tensor().load(), dtype) : te::Handles::wrap(number.expr(dtype));
}

std::vector<OpValue> OpValue::list() const {
  std::vector<OpValue> items;
  for (const Operand& item : OpValues::open(*this).list()) items.push_back(OpValues::wrap(item));
  return items;
}

void registerOp(const std::string& schema, OpLowering lowering) {
  const Lower lower = userLowering(schema, std::move(lowering));
  extendRegistry([&](Registrar& registrar) { registrar.add(schema, OpClass::Custom, lower); });
}

void registerOverride(const std::string& name, Device::Kind device, OpLowering lowering) {
  const Lower lower = userLowering(name, std::move(lowering));
  extendRegistry([&](Registrar& registrar) { registrar.addOverride(name, device, lower); });
}

}  // namespace frit
