#include "backend/cuda/kernels/loops.h"

#include <algorithm>

#include "backend/cuda/kernels/body.h"
#include "base/error.h"
#include "emit/templates.h"

namespace frit::cuda {
namespace {

class LoopPrinter {
 public:
  LoopPrinter(const FusedKernel& kernel, const Tuning& tuning, StepContext& context, Params& params)
      : kernel_(kernel),
        code_(kernel.code),
        tuning_(tuning),
        context_(context),
        params_(params),
        body_(kernel, tuning, context, params) {}

  std::string print() {
    std::string text = tuning_.rowAxis >= 0 ? printTile() : printItem();
    if (!tuning_.alongRows) text += laneCount();
    const std::vector<Values> passes = goalsByPass(code_);
    if (!passes.empty()) text += printBounds();
    text += printEarlyLoads();
    for (size_t pass = 0; pass < passes.size(); ++pass) text += printPass(pass, passes[pass]);
    text += printFinal(!passes.empty());

    const bool usesTable = params_.size() > kMaxParamWords;
    return fillTemplate("cuda/kernel.cu",
                        {{"index", tuning_.wideIndices ? "i64" : "i32"},
                         {"lanes", std::to_string(tuning_.lanes)},
                         {"results", std::to_string(tuning_.results())},
                         {"threads", std::to_string(tuning_.threads())},
                         {"team", std::to_string(tuning_.team)},
                         {"spacing", std::to_string(tuning_.spacing)},
                         {"unrolled", std::to_string(tuning_.unrolled)},
                         {"fields", params_.fields()},
                         {"parameter", usesTable ? "const Params* table" : "const Params p"},
                         {"body", usesTable ? "const Params& p = *table;\n" + text : text}});
  }

 private:
  using Values = BodyPrinter::Values;

  /// Takes the variable `rest` apart into positions along a range of axes.
  std::string digits(size_t first, size_t last) {
    std::string lines;
    for (auto axis = static_cast<int>(last); axis-- > static_cast<int>(first);) {
      std::string digit = "rest";
      if (axis > static_cast<int>(first)) {
        digit =
            fmt::format("takeDigit(rest, {})",
                        params_.divisor(fmt::format("d{}", axis), tuning_.counts[axis], tuning_.wideIndices));
      }
      const bool isLane = axis == tuning_.laneAxis;
      const bool isTile = tuning_.rowAxis >= 0 && (isLane || axis == tuning_.rowAxis);
      lines += fmt::format("const I {}{} = {}{};\n", isTile ? 't' : 'k', axis, digit,
                           isLane && !isTile ? " * L" : "");
    }
    return lines;
  }

  std::string laneCount() {
    if (!tuning_.ragged) return "constexpr int n = L;\n";
    return fmt::format("const int n = min<I>({} - k{}, L);\n",
                       params_.number("I", "width", kernel_.extents[tuning_.laneAxis]), tuning_.laneAxis);
  }

  std::string printItem() {
    params_.number("I", "items", tuning_.items);
    return fillTemplate("cuda/items.cu", {{"digits", digits(0, kernel_.parallelAxes)}});
  }

  std::string printTile() {
    params_.number("I", "rows", kernel_.extents[tuning_.rowAxis]);
    params_.number("I", "width", kernel_.extents[tuning_.laneAxis]);
    const std::string row = std::to_string(tuning_.rowAxis);
    const std::string column = std::to_string(tuning_.laneAxis);
    std::string tiles;
    for (ValueNumber value = 0; value < std::ssize(code_); ++value) {
      if (code_[value].op != Op::Load || tuning_.slots[code_[value].slot].access != Access::Tiled) continue;
      tiles += fillTemplate("cuda/tile_load.cu", {{"element", elementType(code_[value].dtype)},
                                                  {"slot", std::to_string(code_[value].slot)},
                                                  {"row", row},
                                                  {"column", column},
                                                  {"address", body_.address(value)}});
    }
    return fillTemplate(
        "cuda/tile.cu",
        {{"digits", digits(0, kernel_.parallelAxes)}, {"row", row}, {"column", column}, {"tiles", tiles}});
  }

  std::string printBounds() {
    params_.number("I", "steps", tuning_.steps);
    if (!tuning_.splits) return "const I first = 0, last = p.steps;\n";
    params_.number("I", "chunks", tuning_.chunks());
    params_.number("I", "chunkSteps", tuning_.chunkSteps);
    params_.number("int", "phase", 0);
    return "const I first = I(blockIdx.y) * p.chunkSteps, last = min(first + p.chunkSteps, p.steps);\n";
  }

  std::string steps(const std::string& start, const std::string& body, const std::string& finish) {
    std::string position = digits(kernel_.parallelAxes, kernel_.extents.size());
    if (tuning_.alongRows) position += laneCount();
    return fillTemplate("cuda/steps.cu", {{"end", tuning_.fits ? "kUnrolled * kTeam" : "last"},
                                          {"start", start},
                                          {"body", position + body},
                                          {"finish", finish}});
  }

  /// The packs that no loop changes, and those that stay in registers.
  std::string printEarlyLoads() {
    std::string lines;
    std::string held;
    for (ValueNumber value = 0; value < std::ssize(code_); ++value) {
      if (!body_.loadsPack(value)) continue;
      const int slot = code_[value].slot;
      if (!code_[value].inLoop) lines += fmt::format("const auto in{} = {};\n", slot, body_.loadPack(value));
      if (!tuning_.slots[slot].held) continue;
      lines += fmt::format("{} in{}[kUnrolled];\n", body_.packType(value), slot);
      held += fmt::format("in{}[u] = {};\n", slot, body_.loadPack(value));
    }
    return held.empty() ? lines : lines + steps("", held, "");
  }

  /// The lines that the reductions of a pass add to each part of it.
  struct Parts {
    std::string declare, start, accumulate, finish, results, gather, share;
  };

  void addFold(ValueNumber value, Parts& parts) {
    const auto [step, carry, unused] = code_[value].operands;
    const ValueNumber initial = code_[carry].operands[0];
    parts.declare += fmt::format("Pack<{}, R> r{};\n", body_.type(value), value);
    parts.declare +=
        body_.lanes({initial}, "R", "", fmt::format("r{}[l] = {};\n", value, body_.name(initial)));
    if (tuning_.scanned < 0) parts.accumulate += fmt::format("r{}[l] = {};\n", value, body_.name(step));
  }

  void addReduction(ValueNumber value, Parts& parts) {
    const Instruction& reduce = code_[value];
    const std::string type = body_.type(value);
    const std::string combine = combinerName(reduce.combine);
    const std::string neutral = literalText(reduce.dtype, identity(reduce.combine, reduce.dtype));
    const std::string start = fmt::format("splat<R>({})", neutral);
    parts.declare += fmt::format("Total<{}, R, {}> total{}{{{}}};\n", type, combine, value, start);
    parts.start += fmt::format("auto a{} = {};\n", value, start);
    // Under a branch, the term could not be kept for a later pass.
    parts.accumulate +=
        fmt::format("a{0}[l % R] = {1}{{}}(a{0}[l % R], select(active && l < n, {2}, {3}));\n", value,
                    combine, body_.name(reduce.operands[0]), neutral);
    parts.finish += fmt::format("total{0}.add(a{0});\n", value);
    parts.results += fmt::format("const auto r{0} = total{0}.ofTeam<kTeam, kSpacing>();\n", value);
    if (!tuning_.splits) return;
    const int buffer =
        context_.addScratch(tuning_.chunks() * tuning_.items * tuning_.results() * elementSize(reduce.dtype));
    const std::string partials = params_.pointer(
        fmt::format("Pack<{}, R>", type), fmt::format("partials{}", value), context_.addressOf(buffer));
    parts.gather += fmt::format("total{}.add({}[chunk * p.items + item]);\n", value, partials);
    parts.share += fmt::format("{}[blockIdx.y * p.items + item] = r{};\n", partials, value);
  }

  std::string printPass(size_t pass, Values goals) {
    Parts parts;
    for (ValueNumber& goal : goals) {
      if (code_[goal].op != Op::Reduce) continue;
      code_[goal].combine == Op::Carry ? addFold(goal, parts) : addReduction(goal, parts);
      goal = code_[goal].operands[0];
    }
    const std::string loop =
        steps(parts.start, body_.lanes(goals, "L", "live && active", parts.accumulate), parts.finish);
    if (parts.share.empty()) return parts.declare + loop + parts.results;
    return parts.declare + fillTemplate("cuda/split.cu", {{"pass", std::to_string(pass)},
                                                          {"steps", loop},
                                                          {"gather", parts.gather},
                                                          {"results", parts.results},
                                                          {"share", parts.share}});
  }

  /// The effects outside any loop, which are all of a map's.
  std::string printFinal(bool followsPasses) {
    Values goals;
    for (ValueNumber value = 0; value < std::ssize(code_); ++value) {
      const Instruction& instruction = code_[value];
      if (instruction.hasEffect() && !instruction.inLoop && instruction.op != Op::Reduce)
        goals.push_back(value);
    }
    if (goals.empty()) return "";
    const std::string body = body_.lanes(goals, "R", "", "");
    if (!followsPasses) return body;
    return fillTemplate("cuda/when.cu",
                        {{"condition", "live && member == 0 && blockIdx.y == 0"}, {"body", body}});
  }

  const FusedKernel& kernel_;
  const Kernel& code_;
  const Tuning& tuning_;
  StepContext& context_;
  Params& params_;
  BodyPrinter body_;
};

}  // namespace

KernelSource printKernel(const FusedKernel& kernel, const Tuning& tuning, StepContext& context,
                         Params& params) {
  KernelSource source{.text = LoopPrinter(kernel, tuning, context, params).print()};
  addPrelude("cuda", goalsByPass(kernel.code).empty() ? "memory.h" : "team.h", source.preludes);
  return source;
}

}  // namespace frit::cuda
