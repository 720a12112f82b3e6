#include "backend/cpu/loops/printer.h"

#include <algorithm>
#include <functional>

#include "backend/cpu/loops/statements.h"
#include "base/error.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

using Values = std::vector<ValueNumber>;

std::string identityText(const Instruction& reduce) {
  return fmt::format("splat<{}>({})", valueType(reduce.dtype, true),
                     literalText(reduce.dtype, identity(reduce.combine, reduce.dtype)));
}

std::string scratchElement(const char* array, ValueNumber value, int copy) {
  return copy <= 0 ? fmt::format("{}{}[k]", array, value) : fmt::format("{}{}[k + {}]", array, value, copy);
}

std::string scope(const std::string& header, const std::string& body) {
  return fillTemplate("cpu/scope.cpp", {{"header", header}, {"body", body}});
}

class LoopPrinter {
 public:
  LoopPrinter(const Kernel& code, const Tuning& tuning, const std::vector<Origin>& origins)
      : code_(code),
        tuning_(tuning),
        passes_(planPasses(code, tuning)),
        printer_(code, tuning, origins),
        defined_(code.size()),
        isInTile_(code.size()) {}

  std::string print() {
    const std::string setup = printSetup();
    const std::string tile = printTile();
    std::string row;
    for (size_t pass = 0; pass < passes_.goals.size(); ++pass) row += printPass(static_cast<int>(pass));
    row += printFinal();
    return fillTemplate("cpu/kernel.cpp",
                        {{"lanes", std::to_string(tuning_.lanes)},
                         {"types", printTypes()},
                         {"slots", std::to_string(std::max<size_t>(tuning_.slots.size(), 1))},
                         {"streams", tuning_.isLarge ? "p.streams" : "false"},
                         {"setup", setup},
                         {"tile", tile},
                         {"row", row}});
  }

 private:
  Values where(const Values& values, const std::function<bool(ValueNumber)>& test) const {
    Values chosen;
    std::ranges::copy_if(values, std::back_inserter(chosen), test);
    return chosen;
  }

  Values reductionsOf(int pass) const {
    return where(passes_.goals[pass], [&](ValueNumber value) { return code_[value].op == Op::Reduce; });
  }

  bool isTransposed(ValueNumber value) const {
    return code_[value].isAccess() && tuning_.slots[code_[value].slot].lanes == Lanes::Transposed;
  }

  bool isFetched(ValueNumber value, int pass) const {
    return code_[value].op == Op::Reduce || (passes_.keptBy[value] >= 0 && passes_.keptBy[value] < pass);
  }

  /// What must be printed in `pass` for `goals`. Totals and kept values are fetched, not computed.
  Values needs(const Values& goals, int pass) const {
    Kernel cut = code_;
    for (ValueNumber value = 0; value < static_cast<ValueNumber>(cut.size()); ++value) {
      const bool isGoal = std::ranges::find(goals, value) != goals.end();
      if ((isFetched(value, pass) && !isGoal) || cut[value].op == Op::Carry)
        cut[value].operands = {-1, -1, -1};
    }
    return where(dependencies(cut, goals, defined_), [&](ValueNumber value) {
      return code_[value].op != Op::Reduce || std::ranges::find(goals, value) == goals.end();
    });
  }

  std::string statements(const Values& values, int pass, Part part) {
    std::string lines;
    for (const ValueNumber value : values) {
      if (code_[value].op == Op::Carry) continue;
      if (!isFetched(value, pass)) lines += printer_.statement(value, part);
      for (const int copy : printer_.copies(part)) {
        if (code_[value].op == Op::Reduce) {
          lines += printer_.define(value, copy, scratchElement("total", value, copy) + ".value()");
        } else if (isFetched(value, pass)) {
          lines += printer_.define(value, copy, scratchElement("kept", value, copy));
        } else if (passes_.keptBy[value] == pass) {
          lines += fmt::format("{} = {};\n", scratchElement("kept", value, copy), printer_.name(value, copy));
        }
      }
    }
    return lines;
  }

  std::string pointers(const Values& values, int pass, const char* addresses) const {
    std::string lines;
    for (const ValueNumber value : values) {
      if (code_[value].hasForm() && !isFetched(value, pass)) lines += printer_.pointer(value, addresses);
    }
    return lines;
  }

  /// Prints the scalars among `values` that no loop changes, for the rest of the enclosing scope, and removes
  /// them.
  std::string hoist(Values& values) {
    const auto isFixed = [&](ValueNumber value) { return !printer_.isVector(value) && !code_[value].inLoop; };
    const Values fixed = where(values, isFixed);
    std::erase_if(values, isFixed);
    for (const ValueNumber value : fixed) defined_[value] = true;
    const std::string lines = pointers(fixed, 0, "plane");
    return lines + statements(fixed, 0, Part::Main);
  }

  /// A loop over the reduced row in a row pass, and otherwise over the width of the tile.
  std::string lanes(const std::string& pointers, const std::function<std::string(Part)>& body,
                    bool inRowPass = false) const {
    return fillTemplate(tuning_.isNarrow ? "cpu/narrow_lanes.cpp" : "cpu/lanes.cpp",
                        {{"pointers", pointers},
                         {"first", inRowPass ? "first" : "t.left"},
                         {"last", inRowPass ? "last" : "t.right"},
                         {"vector", inRowPass ? "(first - t.firstStep) / W" : "0"},
                         {"copies", std::to_string(tuning_.copies)},
                         {"main", body(Part::Main)},
                         {"tail", tuning_.lanes == 1 ? "" : body(Part::Tail)}});
  }

  /// The loads and stores whose memory `pass` asks for ahead of time.
  Values prefetchedBy(int pass) const {
    Values accesses;
    for (ValueNumber value = 0; value < static_cast<ValueNumber>(code_.size()); ++value) {
      if (passes_.prefetchedBy[value] == pass) accesses.push_back(value);
    }
    return accesses;
  }

  std::string loopPointers(const Values& values, int pass, const char* addresses) const {
    std::string lines = pointers(values, pass, addresses);
    for (const ValueNumber value : prefetchedBy(pass)) lines += printer_.pointerAhead(value, addresses);
    return lines;
  }

  std::string prefetches(int pass, Part part) const {
    std::string lines;
    for (const ValueNumber value : prefetchedBy(pass)) lines += printer_.prefetch(value, part);
    return lines;
  }

  /// A sweep over the width of the tile, with no reduced loop inside.
  std::string sweep(Values values, int pass, const std::function<std::string(Part)>& after = {}) {
    const std::string scalars = hoist(values);
    if (values.empty() && !after) return scalars;
    const auto body = [&](Part part) {
      const std::string lines = statements(values, pass, part);
      return after ? lines + after(part) : lines;
    };
    const bool isMap = passes_.goals.empty();
    if (isMap && pass == 1) {
      return scalars + lanes(loopPointers(values, pass, "plane"),
                             [&](Part part) { return prefetches(pass, part) + body(part); });
    }
    if (tuning_.lanes == 1 || !(isMap || tuning_.splits))
      return scalars + lanes(pointers(values, pass, "plane"), body);
    return scalars + fillTemplate("cpu/masked_lanes.cpp", {{"pointers", pointers(values, pass, "plane")},
                                                           {"tail", body(Part::Tail)}});
  }

  std::string printTypes() const {
    // A vector of 64-bit lanes may not exist at this width, so each type is declared only if it is used.
    std::string lines;
    bool hasWide = false;
    for (const DType dtype : {DType::Int32, DType::Int64, DType::Float32, DType::Float64}) {
      if (std::ranges::none_of(code_,
                               [&](const Instruction& other) { return computeType(other.dtype) == dtype; }))
        continue;
      lines += fmt::format("using v{0} = vec<{0}, W>;\n", elementType(dtype));
      hasWide = hasWide || elementSize(dtype) == 8;
    }
    if (tuning_.lanes == 1) return lines + "using vbool = bool;\n";
    return lines + (hasWide ? "using vbool = vec<IntegersOf<kVectorBytes / W>::Signed, W>;\n"
                            : "using vbool = vec<i32, W>;\n");
  }

  std::string scratchArray(const std::string& type, const char* name, int number) {
    return fmt::format("auto* {1}{2} = ({0}*)(scratch + {3} * p.arrayBytes);\n", type, name, number,
                       arrays_++);
  }

  std::string totalType(ValueNumber value) const {
    return fmt::format("Total<{}, {}{}>", valueType(code_[value].dtype, true),
                       combinerName(code_[value].combine), tuning_.isShort ? ", false" : "");
  }

  std::string printSetup() {
    std::string lines;
    for (ValueNumber value = 0; value < static_cast<ValueNumber>(code_.size()); ++value) {
      const Instruction& instruction = code_[value];
      if (instruction.op == Op::Parameter) lines += printer_.statement(value, Part::Main);
      defined_[value] = instruction.op == Op::Parameter || instruction.op == Op::Constant;
      if (passes_.keptBy[value] >= 0) lines += scratchArray(printer_.type(value), "kept", value);
      if (instruction.op == Op::Reduce && !tuning_.alongRows)
        lines += scratchArray(totalType(value), "total", value);
      if (!instruction.hasForm()) continue;
      const Lanes layout = tuning_.slots[instruction.slot].lanes;
      if (layout == Lanes::Transposed)
        lines += scratchArray(elementType(instruction.dtype), "tile", instruction.slot);
      if (layout > Lanes::Unit || (layout == Lanes::Unit && instruction.operands[0] >= 0)) {
        lines += fmt::format("const i64 s{0} = p.slots[{0}].lane;\n", instruction.slot);
      }
      if (instruction.inLoop && !tuning_.alongRows)
        lines += fmt::format(fmt::runtime(isTransposed(value) ? "const i64 r{0} = p.tileWidth;\n"
                                                              : "const i64 r{0} = p.slots[{0}].step;\n"),
                             instruction.slot);
    }
    return lines;
  }

  /// What a map does once for each tile: it transposes operands, and computes what all rows share.
  std::string printTile() {
    std::string lines;
    Values shared;
    for (ValueNumber value = 0; value < static_cast<ValueNumber>(code_.size()); ++value) {
      if (passes_.keptBy[value] >= 0 && !tuning_.alongRows) shared.push_back(value);
      if (isTransposed(value) && !code_[value].inLoop)
        lines += printer_.transposition(value, "t.top", "t.bottom");
    }
    if (shared.empty()) return lines;
    const std::vector<bool> outside = defined_;
    lines += scope("", "const i64 j = t.top;\n" + sweep(needs(shared, 0), 0));
    defined_ = outside;
    return lines;
  }

  /// The name of the register that accumulates a reduction. A fold's is its Carry.
  std::string accumulator(ValueNumber value, int copy) const {
    if (code_[value].combine == Op::Carry) return printer_.name(code_[value].operands[1], copy);
    return fmt::format("a{}{}", value,
                       copy == Printer::kNoCopy ? "" : std::string(1, static_cast<char>('a' + copy)));
  }

  /// A line for each copy of each reduction of a pass.
  std::string eachAccumulator(int pass, Part part,
                              const std::function<std::string(ValueNumber, int)>& line) const {
    std::string lines;
    for (const ValueNumber value : reductionsOf(pass)) {
      for (const int copy : printer_.copies(part)) lines += line(value, copy);
    }
    return lines;
  }

  std::string startAccumulators(int pass, Part part) const {
    return eachAccumulator(pass, part, [&](ValueNumber value, int copy) {
      const bool carries = code_[value].combine == Op::Carry;
      return fmt::format(
          "{} {} = {};\n", valueType(code_[value].dtype, true), accumulator(value, copy),
          carries ? scratchElement("total", value, copy) + ".value()" : identityText(code_[value]));
    });
  }

  std::string accumulate(int pass, Part part) const {
    return eachAccumulator(pass, part, [&](ValueNumber value, int copy) {
      std::string term = printer_.name(code_[value].operands[0], copy, true);
      if (tuning_.alongRows && part == Part::Tail)
        term = fmt::format("select(active, {}, {})", term, identityText(code_[value]));
      return fmt::format("{0} = {1}{{}}({0}, {2});\n", accumulator(value, copy),
                         combinerName(code_[value].combine), term);
    });
  }

  std::string printShare(int pass) const {
    std::string lines;
    for (const ValueNumber value : reductionsOf(pass)) {
      if (code_[value].combine == Op::Carry) return "";
      const auto number = std::count_if(code_.begin(), code_.begin() + value,
                                        [](const Instruction& other) { return other.op == Op::Reduce; });
      lines +=
          fmt::format("share(p, bases, t, t.phase == {}, {}total{}, count, {} * cells + cell, {} * cells);\n",
                      pass, tuning_.alongRows ? "&" : "", value, number, passes_.reductions);
    }
    if (lines.empty()) return "";
    return fillTemplate("cpu/share.cpp", {{"across", tuning_.alongRows ? "1" : "(p.width + W - 1) / W"},
                                          {"shares", lines},
                                          {"pass", std::to_string(pass)}});
  }

  const char* passAddresses() const { return tuning_.nested ? "inner" : "plane"; }

  /// In a split reduction, a task runs only its own pass, and takes the totals of earlier ones from all
  /// chunks.
  std::string inPhase(int pass, const std::string& loop) const {
    return tuning_.splits ? scope(fmt::format("if (t.phase == {}) ", pass), loop) + printShare(pass) : loop;
  }

  std::string printPass(int pass) {
    Values values = needs(passes_.goals[pass], pass);
    const std::string scalars = hoist(values);
    return scalars + (tuning_.alongRows ? printRowPass(pass, values) : printColumnPass(pass, values));
  }

  std::string printRowPass(int pass, const Values& values) {
    const auto isVector = [&](ValueNumber value) { return printer_.isVector(value); };
    const std::string scalars = statements(where(values, std::not_fn(isVector)), pass, Part::Main);
    const auto body = [&](Part part) {
      const std::string lines = prefetches(pass, part) + statements(where(values, isVector), pass, part);
      return lines + accumulate(pass, part);
    };
    const std::string loop = lanes(loopPointers(values, pass, passAddresses()) + scalars, body, true);
    std::string totals;
    std::string finish;
    std::string results;
    for (const ValueNumber value : reductionsOf(pass)) {
      const std::string combine = combinerName(code_[value].combine) + "{}";
      std::vector<std::string> terms;
      for (const int copy : printer_.copies(Part::Main)) terms.push_back(accumulator(value, copy));
      for (size_t k = 0; k + 1 < terms.size(); k += 2)
        terms.push_back(fmt::format("{}({}, {})", combine, terms[k], terms[k + 1]));
      totals += fmt::format("{} total{}{{{}}};\n", totalType(value), value, identityText(code_[value]));
      finish += fmt::format(fmt::runtime(tuning_.isShort ? "total{} = {{{}}};\n" : "total{}.add({});\n"),
                            value, terms.back());
      results += printer_.define(value, Printer::kNoCopy,
                                 fmt::format("reduceLanes(total{}.value(), {})", value, combine));
      defined_[value] = true;
    }
    const char* form = tuning_.nested ? "nested_row_pass" : tuning_.isShort ? "short_row_pass" : "row_pass";
    const std::string blocks =
        fillTemplate(fmt::format("cpu/{}.cpp", form),
                     {{"start", startAccumulators(pass, Part::Main)}, {"lanes", loop}, {"finish", finish}});
    return totals + inPhase(pass, blocks) + results;
  }

  std::string printColumnTotals(int pass) {
    std::string lines;
    for (const ValueNumber value : reductionsOf(pass)) {
      if (code_[value].combine != Op::Carry) {
        lines += fmt::format("for (i64 k = 0; k * W < t.right - t.left; ++k) total{}[k] = {{{}}};\n", value,
                             identityText(code_[value]));
        continue;
      }
      const ValueNumber initial = code_[code_[value].operands[1]].operands[0];
      lines += sweep(needs({initial}, pass), pass, [&](Part part) {
        std::string starts;
        for (const int copy : printer_.copies(part)) {
          starts += fmt::format("{} = {{{}}};\n", scratchElement("total", value, copy),
                                printer_.name(initial, copy, true));
        }
        return starts;
      });
    }
    return lines;
  }

  std::string printColumnPass(int pass, const Values& values) {
    const std::string totals = printColumnTotals(pass);
    const auto inLoop = [&](ValueNumber value) { return code_[value].inLoop; };
    const std::string loop = lanes(loopPointers(values, pass, passAddresses()), [&](Part part) {
      const std::string fixed = statements(where(values, std::not_fn(inLoop)), pass, part);
      const std::string body = prefetches(pass, part) + statements(where(values, inLoop), pass, part);
      const std::string finish = eachAccumulator(pass, part, [&](ValueNumber value, int copy) {
        return fmt::format("{}.add({});\n", scratchElement("total", value, copy), accumulator(value, copy));
      });
      return fillTemplate("cpu/column_block.cpp", {{"start", fixed + startAccumulators(pass, part)},
                                                   {"body", body + accumulate(pass, part)},
                                                   {"finish", finish}});
    });
    std::string loads;
    std::string stores;
    for (const ValueNumber value : where(values, [&](ValueNumber value) { return isTransposed(value); })) {
      // If all steps are one block, an earlier pass or an earlier row may have left it in the tile.
      std::string condition;
      if (isInTile_[value] && !tuning_.splits) {
        condition = "if (p.steps > p.blockSteps) ";
      } else if (code_[value].op == Op::Load) {
        condition = fmt::format("if (p.steps > p.blockSteps || j == t.top || p.slots[{}].row != 0) ",
                                code_[value].slot);
      }
      (code_[value].op == Op::Load ? loads : stores) +=
          condition + printer_.transposition(value, "first", "last");
      isInTile_[value] = true;
    }
    const std::string blocks =
        fillTemplate("cpu/column_pass.cpp", {{"loads", loads}, {"lanes", loop}, {"stores", stores}});
    if (!tuning_.nested) return totals + inPhase(pass, blocks);
    return totals + inPhase(pass, scope("for (i64 loop = t.firstLoop; loop < t.lastLoop; ++loop) ",
                                        "const Addresses inner(plane, p.loops, loop);\n" + blocks));
  }

  std::string printFinal() {
    const Values goals = where(passes_.finalGoals, [&](ValueNumber value) { return !defined_[value]; });
    if (goals.empty()) return "";
    const int pass = std::max(static_cast<int>(passes_.goals.size()), 1);
    return (tuning_.splits ? "if (t.chunk > 0) continue;\n" : "") + sweep(needs(goals, pass), pass);
  }

  const Kernel& code_;
  const Tuning& tuning_;
  Passes passes_;
  StatementPrinter printer_;
  std::vector<bool> defined_;   ///< The scalars that the enclosing scope has.
  std::vector<bool> isInTile_;  ///< The loads that a pass has transposed.
  int arrays_ = 0;
};

}  // namespace

KernelSource printKernel(const Kernel& code, const Tuning& tuning, const std::vector<Origin>& origins) {
  KernelSource source{.text = LoopPrinter(code, tuning, origins).print()};
  addPrelude("cpu", "loops.h", source.preludes);
  const bool isStrided = std::ranges::any_of(code, [&](const Instruction& instruction) {
    return instruction.isAccess() &&
           (instruction.operands[0] >= 0 || tuning.slots[instruction.slot].lanes > Lanes::Unit);
  });
  if (isStrided) addPrelude("cpu", "strided.h", source.preludes);
  addMathPreludes("cpu", code, source.preludes);
  return source;
}

}  // namespace frit::cpu
