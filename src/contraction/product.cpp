#include "contraction/product.h"

#include <algorithm>
#include <bit>

namespace frit {
namespace {

/// Appends the forms of a conjunction of tests `index < 0`. False if the guard is anything else.
bool collectGuards(const FusedKernel& kernel, ValueNumber value, std::vector<Form>& guards) {
  if (value < 0) return true;
  const Instruction& test = kernel.code[value];
  const auto [left, right, unused] = test.operands;
  if (test.op == Op::And) return collectGuards(kernel, left, guards) && collectGuards(kernel, right, guards);
  if (test.op != Op::Lt || kernel.code[left].op != Op::Index) return false;
  if (kernel.code[right].op != Op::Constant || kernel.code[right].literal.bits != 0) return false;
  guards.push_back(kernel.forms[kernel.code[left].slot]);
  return true;
}

bool readFactor(const FusedKernel& kernel, ValueNumber value, Factor& factor) {
  const Instruction& widened = kernel.code[value];
  const Instruction& load = widened.op == Op::Cast ? kernel.code[widened.operands[0]] : widened;
  if (load.op != Op::Load || load.operands[0] >= 0 || computeType(load.dtype) != widened.dtype) return false;
  factor = {.dtype = load.dtype, .form = kernel.forms[load.slot]};
  return collectGuards(kernel, load.operands[1], factor.guards);
}

/// False if a guard depends on the batch.
bool classifyAxes(const FusedKernel& kernel, Product& product) {
  auto& [left, right] = product.factors;
  for (int axis = 0; axis < static_cast<int>(kernel.extents.size()); ++axis) {
    const auto moves = [&](const Factor& factor) {
      return factor.form.strides[axis] != 0 || isGuardedAlong(factor.guards, axis);
    };
    if (axis >= static_cast<int>(kernel.parallelAxes)) {
      product.depth.push_back(axis);
    } else if (moves(left) && moves(right)) {
      if (isGuardedAlong(left.guards, axis) || isGuardedAlong(right.guards, axis)) return false;
      product.batch.push_back(axis);
    } else {
      (moves(right) ? right : left).axes.push_back(axis);
    }
  }
  // An image is read many times over and its weights once, so the image decides the order of the taps.
  if (!left.guards.empty() || !right.guards.empty())
    orderDepth(product.depth, (left.guards.empty() ? right : left).form);
  return true;
}

FusedKernel cutEpilogue(const FusedKernel& kernel, ValueNumber sum) {
  Kernel code = kernel.code;
  code[sum] = {.op = Op::Load, .dtype = code[sum].dtype, .origin = code[sum].origin};
  std::vector<ValueNumber> effects;
  for (ValueNumber value = 0; value < static_cast<ValueNumber>(code.size()); ++value) {
    if (code[value].hasEffect()) effects.push_back(value);
  }

  FusedKernel epilogue{.extents = {kernel.extents.begin(), kernel.extents.begin() + kernel.parallelAxes},
                       .parallelAxes = kernel.parallelAxes,
                       .parameters = kernel.parameters,
                       .failures = kernel.failures};
  std::vector<ValueNumber> renumbered(code.size(), -1);
  for (const ValueNumber value : dependencies(code, effects, std::vector<bool>(code.size()))) {
    Instruction instruction = code[value];
    for (ValueNumber& operand : instruction.operands) operand = operand < 0 ? -1 : renumbered[operand];
    if (instruction.hasForm() && value != sum) {
      epilogue.forms.push_back(kernel.forms[instruction.slot]);
      instruction.slot = static_cast<int>(epilogue.forms.size()) - 1;
    }
    renumbered[value] = static_cast<ValueNumber>(epilogue.code.size());
    epilogue.code.push_back(instruction);
  }
  if (renumbered[sum] >= 0) epilogue.code[renumbered[sum]].slot = static_cast<int>(epilogue.forms.size());
  epilogue.forms.emplace_back();
  for (Form& form : epilogue.forms) form.strides.resize(kernel.parallelAxes);
  return epilogue;
}

}  // namespace

int64_t Product::count(const AxisList& axes) const {
  int64_t total = 1;
  for (const int axis : axes) total *= extents[axis];
  return total;
}

bool isGuardedAlong(const std::vector<Form>& guards, int axis) {
  return std::ranges::any_of(guards, [&](const Form& guard) { return guard.strides[axis] != 0; });
}

void orderDepth(AxisList& depth, const Form& image) {
  std::ranges::stable_sort(depth, std::greater{}, [&](int axis) { return std::abs(image.strides[axis]); });
}

int guardBits(const Product& product, const Form& guard) {
  uint64_t range = 0;
  for (const int axis : product.depth) range += std::abs(guard.strides[axis]) * (product.extents[axis] - 1);
  return static_cast<int>(std::bit_width(range)) + 1;
}

std::optional<Product> asContraction(const FusedKernel& kernel) {
  const Kernel& code = kernel.code;
  if (kernel.kind != FusedKernel::Kind::Contraction ||
      std::ranges::count(code, Op::Reduce, &Instruction::op) != 1)
    return {};
  const auto sum = std::ranges::find(code, Op::Reduce, &Instruction::op);
  const Instruction& term = code[sum->operands[0]];
  Product product{.dtype = sum->dtype, .extents = kernel.extents};
  if (term.op != Op::Mul || !readFactor(kernel, term.operands[0], product.factors[0]) ||
      !readFactor(kernel, term.operands[1], product.factors[1]) || !classifyAxes(kernel, product)) {
    return {};
  }
  product.epilogue = cutEpilogue(kernel, static_cast<ValueNumber>(sum - code.begin()));
  return product;
}

std::optional<Product> asProduct(const FusedKernel& kernel) {
  std::optional<Product> product = asContraction(kernel);
  if (!product) return {};
  for (const Factor& factor : product->factors) {
    int bits = 0;
    for (const Form& guard : factor.guards) bits += guardBits(*product, guard);
    if (factor.axes.empty() || bits > 32) return {};
  }
  return product;
}

}  // namespace frit
