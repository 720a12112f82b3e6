#include "backend/cpu/gemm/finish.h"

#include <algorithm>

#include "backend/cpu/loops/loop_step.h"

namespace frit::cpu {
namespace {

/// Walks from an epilogue's store back to its sum, and takes off what a Finish does, in reverse.
class FinishFinder {
 public:
  explicit FinishFinder(const Product& product) : product_(product), code_(product.epilogue.code) {}

  run::TileKernel::FinishSlots find() {
    const auto isSimple = [&](const Instruction& each) {
      return (each.dtype == product_.dtype || each.op == Op::Lt) &&
             (!each.hasEffect() || &each == &code_.back());
    };
    if (product_.factors[1].axes.empty() || !std::ranges::all_of(code_, isSimple) || !isRow(code_.back()))
      return {};
    run::TileKernel::FinishSlots finish{.to = code_.back().slot};
    now_ = &code_[code_.back().operands[2]];
    finish.hasHardswish = takeHardswish();
    finish.hasHigh = takeLimit(true, finish.high);
    finish.hasLow = takeLimit(false, finish.low);
    finish.addend = takeTerm(false);
    if (now_->op == Op::Fma && isLoad(operand(1), true) && isLoad(operand(2), true)) {
      finish.scale = operand(1).slot, finish.shift = operand(2).slot;
      now_ = &operand(0);
    } else {
      finish.shift = takeTerm(true);
    }
    return isSum(*now_) ? finish : run::TileKernel::FinishSlots{};
  }

 private:
  const Instruction& operand(int number) const { return code_[now_->operands[number]]; }

  int64_t bitsOf(double number) const { return passedBits(Scalar::ofReal(number), product_.dtype); }

  bool isSum(const Instruction& value) const {
    return value.op == Op::Load && value.slot + 1 == std::ssize(product_.epilogue.forms);
  }

  /// Whether it is an access whose columns are consecutive.
  bool isRow(const Instruction& access) const {
    return access.isPlainAccess() && !isSum(access) &&
           product_.epilogue.forms[access.slot].strides[product_.factors[1].axes.back()] == 1;
  }

  bool isLoad(const Instruction& value, bool sameInAllRows) const {
    const AxisList& rows = product_.factors[0].axes;
    return isRow(value) && sameInAllRows == (strideAlong(product_.epilogue.forms[value.slot],
                                                         rows.empty() ? -1 : rows.back()) == 0);
  }

  /// A lower limit is `x < limit ? limit : x`, and an upper one `limit < x ? limit : x`.
  bool takeLimit(bool isUpper, int64_t& bits) {
    if (now_->op != Op::Select || operand(0).op != Op::Lt || operand(1).op != Op::Constant) return false;
    const auto& compared = operand(0).operands;
    if (compared[isUpper ? 0 : 1] != now_->operands[1] || compared[isUpper ? 1 : 0] != now_->operands[2])
      return false;
    bits = bitsOf(operand(1).literal.real());
    now_ = &operand(2);
    return true;
  }

  bool takeConstant(Op op, double number) {
    if (now_->op != op || operand(1).op != Op::Constant ||
        bitsOf(operand(1).literal.real()) != bitsOf(number))
      return false;
    now_ = &operand(0);
    return true;
  }

  /// x * (clamp(x + 3, 0, 6) * (1 / 6)).
  bool takeHardswish() {
    if (now_->op != Op::Mul) return false;
    const Instruction *product = now_, *x = &operand(0);
    now_ = &operand(1);
    int64_t low = 0, high = 0;
    const bool matches = takeConstant(Op::Mul, 1.0 / 6) && takeLimit(true, high) && takeLimit(false, low) &&
                         takeConstant(Op::Add, 3) && now_ == x && low == bitsOf(0) && high == bitsOf(6);
    now_ = matches ? x : product;
    return matches;
  }

  /// The slot of a load that is added, or -1.
  int takeTerm(bool sameInAllRows) {
    for (int side = 0; now_->op == Op::Add && side < 2; ++side) {
      if (!isLoad(operand(side), sameInAllRows)) continue;
      const int slot = operand(side).slot;
      now_ = &operand(1 - side);
      return slot;
    }
    return -1;
  }

  const Product& product_;
  const Kernel& code_;
  const Instruction* now_ = nullptr;
};

}  // namespace

run::TileKernel::FinishSlots findFinish(const Product& product) { return FinishFinder(product).find(); }

}  // namespace frit::cpu
