#include "backend/cpu/loops/short_lines.h"

#include <algorithm>
#include <numeric>

#include "contraction/product.h"

namespace frit::cpu {
namespace {

/// Longer lines fill their vectors anyway, and larger tables would crowd the cache.
constexpr int64_t kMaxLine = 128;
constexpr int64_t kMaxTable = 16384;

/// Whether a form goes on from the end of one line to the start of the next.
bool goesOn(const FusedKernel& kernel, const Form& form) {
  return form.strides.end()[-2] == form.strides.back() * kernel.extents.back();
}

/// The extents of a table of some indices' values: a plane for each value that they have on the other axes.
Shape tableExtents(const FusedKernel& kernel, const std::vector<Form>& forms) {
  Shape extents = kernel.extents;
  for (size_t axis = 0; axis + 2 < extents.size(); ++axis)
    extents[axis] = isGuardedAlong(forms, static_cast<int>(axis)) ? extents[axis] : 1;
  return extents;
}

bool fitsTable(const FusedKernel& kernel, const std::vector<Form>& forms) {
  return numel(tableExtents(kernel, forms)) <= std::min(kMaxTable, numel(kernel.extents) / 2);
}

/// The address of a table of the greatest of them.
Form tabulate(const FusedKernel& kernel, const std::vector<Form>& forms, PlanWriter& writer) {
  const Shape extents = tableExtents(kernel, forms);
  std::vector<int32_t> table;
  Shape at(extents.size());
  do {
    int64_t greatest = INT32_MIN;
    for (const Form& form : forms)
      greatest =
          std::max(greatest, std::inner_product(at.begin(), at.end(), form.strides.begin(), form.offset));
    table.push_back(static_cast<int32_t>(greatest));
  } while (advance(at, extents));
  Form address{kWordsBuffer, writer.list(table).start * static_cast<int64_t>(sizeof(int64_t)),
               contiguousStrides(extents)};
  for (size_t axis = 0; axis < extents.size(); ++axis) address.strides[axis] *= extents[axis] > 1 ? 1 : 0;
  return address;
}

/// If one load's guard is all that uses the indices, it gets one table for them all.
bool tabulateGuard(FusedKernel& kernel, PlanWriter& writer) {
  const std::optional<Product> product = asContraction(kernel);
  if (!product) return false;
  const auto& [first, second] = product->factors;
  const std::vector<Form>& guards = first.guards.empty() ? second.guards : first.guards;
  Kernel& code = kernel.code;
  const auto isGuarded = [](const Instruction& each) { return each.op == Op::Load && each.operands[1] >= 0; };
  if (guards.size() < 2 || std::ranges::count(code, Op::Index, &Instruction::op) != std::ssize(guards) ||
      std::ranges::count_if(code, isGuarded) != 1 || !fitsTable(kernel, guards))
    return false;
  ValueNumber& guard = std::ranges::find_if(code, isGuarded)->operands[1];
  const std::vector<ValueNumber> tests = dependencies(code, {guard}, std::vector<bool>(code.size()));
  const auto isTest = [&](ValueNumber value) {
    return std::ranges::count(tests, value) > 0 && code[value].op != Op::Constant;
  };
  for (const Instruction& user : code) {
    if (!isGuarded(user) && !isTest(static_cast<ValueNumber>(&user - code.data())) &&
        std::ranges::any_of(user.operands, isTest))
      return false;
  }
  const Form table = tabulate(kernel, guards, writer);
  while (code[guard].op == Op::And) guard = code[guard].operands[0];
  Instruction& index = code[code[guard].operands[0]];
  index.op = Op::Load, index.inLoop = code[guard].inLoop = true;
  kernel.forms[index.slot] = table;
  return true;
}

}  // namespace

std::optional<FusedKernel> joinShortLines(const FusedKernel& kernel, PlanWriter& writer) {
  const Shape& extents = kernel.extents;
  const bool isMap = kernel.parallelAxes == extents.size();
  const bool hasPlanes =
      isMap ? extents.size() >= 3
            : extents.size() >= kernel.parallelAxes + 2 && kernel.kind != FusedKernel::Kind::Serial;
  if (!hasPlanes || extents.back() > kMaxLine) {
    return {};
  }
  const bool merges = std::ranges::all_of(kernel.code, [&](const Instruction& instruction) {
    if (!instruction.hasForm() || goesOn(kernel, kernel.forms[instruction.slot])) return true;
    return instruction.op == Op::Index && instruction.dtype == DType::Int32 &&
           fitsTable(kernel, {kernel.forms[instruction.slot]});
  });
  if (!merges) return {};
  FusedKernel joined = kernel;
  const bool isDone = tabulateGuard(joined, writer);
  for (Instruction& instruction : joined.code) {
    if (isDone || instruction.op != Op::Index || goesOn(kernel, kernel.forms[instruction.slot])) continue;
    instruction.op = Op::Load;
    joined.forms[instruction.slot] = tabulate(kernel, {kernel.forms[instruction.slot]}, writer);
  }
  joined.extents.back() *= joined.extents.end()[-2];
  joined.extents.erase(joined.extents.end() - 2);
  for (Form& form : joined.forms) form.strides.erase(form.strides.end() - 2);
  joined.parallelAxes -= isMap ? 1 : 0;
  return joined;
}

}  // namespace frit::cpu
