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

/// A map of the instructions that `wanted` need in `code`, with only the forms that they use. The form of
/// `special` comes last, and is empty.
FusedKernel cutOut(const FusedKernel& kernel, const Kernel& code, const std::vector<ValueNumber>& wanted,
                   ValueNumber special, size_t axes) {
  FusedKernel part{.extents = {kernel.extents.begin(), kernel.extents.begin() + axes},
                   .parallelAxes = axes,
                   .parameters = kernel.parameters};
  std::vector<ValueNumber> renumbered(code.size(), -1);
  for (const ValueNumber value : dependencies(code, wanted, std::vector<bool>(code.size()))) {
    Instruction instruction = code[value];
    instruction.inLoop = false;
    for (ValueNumber& operand : instruction.operands) operand = operand < 0 ? -1 : renumbered[operand];
    if (instruction.op == Op::Check) part.failures = kernel.failures;
    if (instruction.hasForm() && value != special) {
      part.forms.push_back(kernel.forms[instruction.slot]);
      instruction.slot = static_cast<int>(part.forms.size()) - 1;
    }
    renumbered[value] = static_cast<ValueNumber>(part.code.size());
    part.code.push_back(instruction);
  }
  if (renumbered[special] >= 0) part.code[renumbered[special]].slot = static_cast<int>(part.forms.size());
  part.forms.emplace_back();
  for (Form& form : part.forms) form.strides.resize(axes);
  return part;
}

bool readFactor(const FusedKernel& kernel, ValueNumber value, Factor& factor) {
  const Instruction& widened = kernel.code[value];
  const Instruction& load = widened.op == Op::Cast ? kernel.code[widened.operands[0]] : widened;
  const bool isElement =
      computeType(load.dtype) == widened.dtype || (kernel.readsBytes && load.dtype == DType::UInt8);
  if (load.op == Op::Load && load.operands[0] < 0 && isElement) {
    factor = {.dtype = load.dtype, .form = kernel.forms[load.slot]};
    return collectGuards(kernel, load.operands[1], factor.guards);
  }
  Kernel code = kernel.code;
  code.push_back(
      {.op = Op::Store, .dtype = widened.dtype, .operands = {-1, -1, value}, .origin = widened.origin});
  const auto store = static_cast<ValueNumber>(kernel.code.size());
  const FusedKernel& prologue =
      factor.prologue.emplace(cutOut(kernel, code, {store}, store, kernel.extents.size()));
  int64_t largest = 0;
  for (const Instruction& each : prologue.code) {
    if (each.op != Op::Load || prologue.footprint(prologue.forms[each.slot]) <= largest) continue;
    factor.dtype = each.dtype;
    factor.form = prologue.forms[each.slot];
    largest = prologue.footprint(factor.form);
  }
  return largest > 0;
}

/// False if a guard depends on the batch.
bool classifyAxes(const FusedKernel& kernel, Product& product) {
  auto& [left, right] = product.factors;
  for (int axis = 0; axis < static_cast<int>(kernel.extents.size()); ++axis) {
    const auto moves = [&](const Factor& factor) {
      return factor.form.strides[axis] != 0 ||
             isGuardedAlong(factor.prologue ? factor.prologue->forms : factor.guards, axis);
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
  return cutOut(kernel, code, effects, sum, kernel.parallelAxes);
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

bool guardsFit(const Product& product) {
  return std::ranges::all_of(product.factors, [&](const Factor& factor) {
    int bits = 0;
    for (const Form& guard : factor.guards) bits += guardBits(product, guard);
    return bits <= 32;
  });
}

std::optional<Product> asProduct(const FusedKernel& kernel) {
  std::optional<Product> product = asContraction(kernel);
  const bool hasMatrices = product && !product->factors[0].axes.empty() && !product->factors[1].axes.empty();
  return hasMatrices && guardsFit(*product) ? product : std::nullopt;
}

}  // namespace frit
