#include "backend/cpu/loops/statements.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace frit::cpu {

std::vector<int> StatementPrinter::copies(Part part) const {
  if (tuning_.copies == 1) return {kNoCopy};
  std::vector<int> all(part == Part::Main ? tuning_.copies : 1);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::string StatementPrinter::pointer(ValueNumber value, const char* addresses) const {
  const Instruction& instruction = code_[value];
  const int slot = instruction.slot;
  if (instruction.op == Op::Index) {
    return fmt::format("const i64 x{0} = {1}.at[{0}] + j * p.slots[{0}].row;\n", slot, addresses);
  }
  const std::string type =
      fmt::format("{}{}*", instruction.op == Op::Load ? "const " : "", elementType(instruction.dtype));
  if (tuning_.slots[slot].lanes == Lanes::Transposed) {
    return fmt::format("{1} p{0} = tile{0} {2} * p.tileWidth - t.left;\n", slot, type,
                       instruction.inLoop ? "- first" : "+ (j - t.top)");
  }
  return fmt::format("{1} p{0} = ({1}){2}.at[{0}] + j * p.slots[{0}].row;\n", slot, type, addresses);
}

std::string StatementPrinter::pointerAhead(ValueNumber value, const char* addresses) const {
  return fmt::format("const {1}* ahead{0} = ({1}*){2}.at[{0}] + j * p.slots[{0}].row + p.slots[{0}].ahead;\n",
                     code_[value].slot, elementType(code_[value].dtype), addresses);
}

std::string StatementPrinter::prefetch(ValueNumber value, Part part) const {
  const Instruction& instruction = code_[value];
  const SlotTuning& slot = tuning_.slots[instruction.slot];
  if (slot.lanes == Lanes::Transposed) {  // The steps of these lanes together cover as many whole rows.
    return fmt::format("prefetchSpan<{0} * W>(ahead{1} + i * s{1} + r * {0} * W);\n", copies(part).size(),
                       instruction.slot);
  }
  const bool mayStream = instruction.op == Op::Store && slot.lanes == Lanes::Unit;
  return fmt::format("{}prefetchSpan<{} * W>(ahead{}{});\n", mayStream ? "if (!streams) " : "",
                     copies(part).size() * std::max(slot.stride, 1), instruction.slot,
                     position(instruction, 0));
}

std::string StatementPrinter::transposition(ValueNumber value, const char* first, const char* last) const {
  const Instruction& access = code_[value];
  const std::string memory = fmt::format(
      "({1}*)plane.at[{0}] + {2}t.left * s{0} + {3}, s{0}", access.slot, elementType(access.dtype),
      access.inLoop ? fmt::format("j * p.slots[{}].row + ", access.slot) : "", first);
  return fmt::format(
      fmt::runtime(access.op == Op::Load
                       ? "transposeTile({0}, tile{1}, p.tileWidth, t.right - t.left, {3} - {2});\n"
                       : "transposeTile<true>(tile{1}, p.tileWidth, {0}, {3} - {2}, t.right - t.left);\n"),
      memory, access.slot, first, last);
}

/// What to add to a slot's pointer or index to reach the first lane of a copy.
std::string StatementPrinter::position(const Instruction& instruction, int copy) const {
  const int slot = instruction.slot;
  const std::string column = copy <= 0 ? "i" : copy == 1 ? "i + W" : fmt::format("i + {} * W", copy);
  const std::string step = instruction.inLoop && !tuning_.alongRows ? fmt::format(" + r * r{}", slot) : "";
  const std::string factor = copy <= 0 ? column : "(" + column + ")";
  switch (tuning_.slots[slot].lanes) {
    case Lanes::Uniform: return step;
    case Lanes::Every: return fmt::format(" + {} * {}{}", factor, tuning_.slots[slot].stride, step);
    case Lanes::Strided: return fmt::format(" + {} * s{}{}", factor, slot, step);
    default: return " + " + column + step;
  }
}

std::string StatementPrinter::address(const Instruction& instruction, int copy) const {
  const ValueNumber extra = instruction.operands[0];
  const bool addsScalar = extra >= 0 && !isVector(extra);
  return fmt::format("p{}{}{}", instruction.slot, position(instruction, copy),
                     addsScalar ? " + " + name(extra) : "");
}

/// For a gather or a scatter: each lane's distance from `address`.
std::string StatementPrinter::offsets(const Instruction& instruction, int copy) const {
  const ValueNumber extra = instruction.operands[0];
  if (tuning_.slots[instruction.slot].lanes == Lanes::Uniform) return name(extra, copy);
  return fmt::format("add({}, ramp<{}>(0, s{}))", name(extra, copy), type(extra), instruction.slot);
}

/// The lanes that exist and that pass `guard`.
std::string StatementPrinter::mask(ValueNumber guard, int copy, Part part) const {
  if (guard < 0) return part == Part::Tail ? "active" : "splat<vbool>(true)";
  return name(guard, copy, true) + (part == Part::Tail ? " & active" : "");
}

std::string StatementPrinter::load(ValueNumber value, int copy, Part part) const {
  const Instruction& instruction = code_[value];
  const auto [extra, guard, unused] = instruction.operands;
  const SlotTuning& slot = tuning_.slots[instruction.slot];
  const std::string at = address(instruction, copy);
  const std::string held = type(value);
  const std::string wanted = mask(guard, copy, part);
  if (isVector(extra))
    return fmt::format("gather<{}>({}, {}, {})", held, at, offsets(instruction, copy), wanted);
  if (slot.lanes == Lanes::Uniform && isVector(guard)) {
    return fmt::format("select({0}, splat<{1}>(loadMasked<{2}>({3}, any({0}))), {1}{{}})", wanted, held,
                       valueType(instruction.dtype, false), at);
  }

  const bool consecutive = slot.lanes == Lanes::Unit || slot.lanes == Lanes::Transposed;
  const bool isEveryOther = slot.lanes == Lanes::Every && slot.stride == 2;
  std::string whole;
  if (slot.lanes == Lanes::Uniform || consecutive) {
    whole = fmt::format("load<{}>({}{})", held, at, consecutive && part == Part::Tail ? ", n" : "");
  } else if (slot.lanes == Lanes::Every) {
    whole = fmt::format("loadEvery<{}, {}>({}{})", held, slot.stride, at, part == Part::Tail ? ", n" : "");
  } else {
    whole = fmt::format("loadStrided<{}>({}, s{}, {})", held, at, instruction.slot,
                        part == Part::Tail ? "n" : "W");
  }
  if (guard < 0) return whole;
  if (!isVector(guard)) return fmt::format("{} ? {} : {}{{}}", name(guard), whole, held);
  const bool looksAhead = tuning_.isLarge && slot.lanes == Lanes::Unit;
  if (consecutive)
    return fmt::format("loadMasked{}<{}>({}, {})", looksAhead ? "Ahead" : "", held, at, wanted);
  if (tuning_.slots[instruction.slot].lanes == Lanes::Every && tuning_.slots[instruction.slot].stride == -1)
    return fmt::format("loadReversedWhere<{}>({}, vbool({}))", held, at, wanted);
  const std::string some = isEveryOther
                               ? fmt::format("loadEveryOtherWhere<{}>({}, vbool({}))", held, at, wanted)
                               : fmt::format("any({3}) ? loadStridedWhere<{0}>({1}, s{2}, {3}) : {0}{{}}",
                                             held, at, instruction.slot, wanted);
  return part == Part::Tail ? some : fmt::format("all({}) ? {} : {}", wanted, whole, some);
}

std::string StatementPrinter::store(const Instruction& instruction, int copy, Part part) const {
  const auto [extra, unused, stored] = instruction.operands;
  const SlotTuning& slot = tuning_.slots[instruction.slot];
  const std::string at = address(instruction, copy);
  if (slot.lanes == Lanes::Uniform && !isVector(extra))
    return fmt::format("store({}, {});\n", at, name(stored));
  std::string values = name(stored, copy, true);
  if (isVector(extra)) {
    return fmt::format("scatter({}, {}, {}, {});\n", at, offsets(instruction, copy), values,
                       mask(-1, copy, part));
  }
  if (slot.lanes == Lanes::Unit || slot.lanes == Lanes::Transposed) {
    if (part == Part::Main && slot.prefetched && slot.lanes == Lanes::Unit)
      return fmt::format("storeOrStream({}, {}, streams);\n", at, values);
    return fmt::format("store({}, {}{});\n", at, values, part == Part::Tail ? ", n" : "");
  }
  if (slot.nextStore < 0 && !slot.followsStore) {
    return fmt::format("storeStrided({}, s{}, {}, {});\n", at, instruction.slot, values,
                       part == Part::Tail ? "n" : "W");
  }
  if (slot.followsStore) return "";
  for (int next = slot.nextStore; next >= 0; next = tuning_.slots[next].nextStore) {
    const auto follower = std::ranges::find_if(
        code_, [&](const Instruction& other) { return other.op == Op::Store && other.slot == next; });
    values += ", " + name(follower->operands[2], copy, true);
  }
  return fmt::format("storeInterleaved{}{}, {});\n", part == Part::Tail ? "Part(n, " : "(", at, values);
}

std::string StatementPrinter::check(ValueNumber value, int copy, Part part) {
  const auto [checked, ok, guard] = code_[value].operands;
  const bool wide = isVector(value);
  std::string failed = fmt::format("bitNot({})", name(ok, copy, wide));
  if (guard >= 0 || (wide && part == Part::Tail))
    failed += " & " + (wide ? mask(guard, copy, part) : name(guard));
  return fmt::format("if ({}) failure = {};\n", wide ? "any(vbool(" + failed + "))" : failed,
                     code_[value].slot + 1) +
         define(
             value, copy,
             fmt::format("select({}, {}, {}{{}})", name(ok, copy), name(checked, copy, wide), type(value)));
}

/// An expression, in fewer instructions where its operands allow.
std::string StatementPrinter::shortened(ValueNumber value, int copy) const {
  const Instruction& instruction = code_[value];
  const auto [a, b, c] = instruction.operands;
  const auto [left, right, unused] = code_[a].operands;
  if (instruction.op == Op::Exp && code_[a].op == Op::Sub) {
    const Instruction& shift = code_[code_[right].op == Op::Max ? code_[right].operands[0] : right];
    if (shift.op == Op::Reduce && shift.combine == Op::Max && shift.operands[0] == left)
      return fmt::format("exp<true>({})", name(a, copy));
  }
  const bool clamps = instruction.op == Op::Select && code_[a].op == Op::Lt &&
                      isFloating(instruction.dtype) &&
                      ((left == c && right == b) || (left == b && right == c));
  if (!clamps) return expression(value, copy);
  return fmt::format("{}({}, {})", left == c ? "atLeast" : "atMost", name(c, copy, isVector(value)),
                     name(b, copy, isVector(value)));
}

std::string StatementPrinter::statement(ValueNumber value, Part part) {
  const Instruction& instruction = code_[value];
  std::string lines;
  for (const int copy : isVector(value) ? copies(part) : std::vector<int>{kNoCopy}) {
    switch (instruction.op) {
      case Op::Constant: break;
      case Op::Parameter:
        lines += define(value, copy,
                        fmt::format(fmt::runtime(isFloating(instruction.dtype)
                                                     ? "FRIT_BITS({0}, Signed<{0}>(p.scalars[{1}]))"
                                                     : "{0}(p.scalars[{1}])"),
                                    type(value), instruction.slot));
        break;
      case Op::Index: {
        const std::string first = fmt::format("x{}{}", instruction.slot, position(instruction, copy));
        lines += define(
            value, copy,
            isVector(value) ? fmt::format("ramp<{}>({}, s{})", type(value), first, instruction.slot) : first);
        break;
      }
      case Op::Load: lines += define(value, copy, load(value, copy, part)); break;
      case Op::Store: lines += store(instruction, copy, part); break;
      case Op::Check: lines += check(value, copy, part); break;
      default: lines += define(value, copy, shortened(value, copy));
    }
  }
  return lines;
}

}  // namespace frit::cpu
