#include "runtime/reports/explain.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"

namespace frit {
namespace {

/// Bytes moved, by buffer.
using Traffic = std::map<int, int64_t>;

Traffic trafficOf(const Schedule& schedule, Launch launch, Op op) {
  Traffic traffic;
  for (const FusedKernel& kernel : launch) {
    for (const Instruction& instruction : kernel.code) {
      if (instruction.op != op) continue;
      const Form& form = kernel.forms[instruction.slot];
      const Buffer& buffer = schedule.buffers[form.buffer];
      if (buffer.kind == Buffer::Kind::Band) continue;
      const int64_t elements = instruction.operands[0] >= 0 && !instruction.inLoop ? kernel.parallelSize()
                                                                                   : kernel.footprint(form);
      int64_t& bytes = traffic[form.buffer];
      bytes = std::min(bytes + elements * elementSize(instruction.dtype), buffer.bytes());
    }
  }
  return traffic;
}

std::string byteText(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (bytes < 10'000) return fmt::format("{} B", bytes);
  return bytes < 10'000'000 ? fmt::format("{:.0f} kB", size / 1e3) : fmt::format("{:.0f} MB", size / 1e6);
}

class Explainer {
 public:
  Explainer(const BackendJob& job, const std::vector<std::string>& inputNames)
      : job_(job), inputNames_(inputNames) {}

  std::string bufferName(int number) const {
    const Buffer& buffer = job_.schedule.buffers[number];
    if (buffer.kind != Buffer::Kind::Argument)
      return fmt::format("{}{}", buffer.tensor ? "constant" : "temporary", number);
    const int inputs = static_cast<int>(inputNames_.size());
    return buffer.argument < inputs ? "%" + inputNames_[buffer.argument]
                                    : fmt::format("output{}", buffer.argument - inputs);
  }

  std::string bufferText(int number) const {
    const Buffer& buffer = job_.schedule.buffers[number];
    return fmt::format("{} {}{}", bufferName(number), name(buffer.dtype), str(buffer.shape));
  }

  std::string group(Launch launch, size_t number, const Method& method) const {
    std::string ops;
    for (const std::string& op : opNames(job_, launch)) ops += (ops.empty() ? "" : ", ") + op;
    std::string text = fmt::format("group {}: {}\n  ops     {}\n", number, loopText(launch), ops);
    if (method.reason != nullptr)
      text += fmt::format("  method  {}, because {}\n", method.name, method.reason);
    for (const Op op : {Op::Load, Op::Store}) {
      for (const auto& [buffer, bytes] : trafficOf(job_.schedule, launch, op)) {
        text += fmt::format("  {} {}\n", op == Op::Load ? "reads  " : "writes ", bufferText(buffer));
      }
    }
    return text + fmt::format("  moves   {}\n  ends    because {}\n",
                              byteText(bytesMoved(job_.schedule, launch)), launch.back().ending);
  }

 private:
  const BackendJob& job_;
  const std::vector<std::string>& inputNames_;
};

/// A Graphviz string in which no name from a graph can end the quotes or start an escape.
std::string dotLabel(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (!text.empty()) text += "\\n";
    for (const char letter : line)
      text += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  }
  return '"' + text + '"';
}

}  // namespace

std::string loopText(Launch launch) {
  const FusedKernel& kernel = launch.back();
  const auto middle = kernel.extents.begin() + static_cast<ptrdiff_t>(kernel.parallelAxes);
  const std::string parallel = str(Shape(kernel.extents.begin(), middle));
  if (launch.size() == 2) return loopText(launch.first(1)) + ", then " + loopText(launch.last(1));
  if (launch.size() == 3) return fmt::format("attention over {} keys for each of {}", *middle, parallel);
  if (middle == kernel.extents.end()) return "map over " + parallel;
  const char* kind = kernel.kind == FusedKernel::Kind::Plain    ? "reduction"
                     : kernel.kind == FusedKernel::Kind::Serial ? "ordered loop"
                                                                : "contraction";
  return fmt::format("{} of {} for each of {}", kind, str(Shape(middle, kernel.extents.end())), parallel);
}

std::vector<std::string> opNames(const BackendJob& job, Launch launch) {
  std::set<int> origins;
  for (const FusedKernel& kernel : launch) origins.insert(kernel.origins.begin(), kernel.origins.end());
  std::vector<std::pair<std::string, int>> counts;
  for (const int origin : origins) {
    if (origin < 0) continue;
    std::string op = job.origins[origin].op;
    if (op.starts_with("aten::")) op.erase(0, 6);
    auto entry = std::ranges::find(counts, op, &std::pair<std::string, int>::first);
    if (entry == counts.end()) entry = counts.emplace(entry, op, 0);
    ++entry->second;
  }
  std::vector<std::string> names;
  names.reserve(counts.size());
  for (const auto& [op, count] : counts) names.push_back(count == 1 ? op : fmt::format("{} x{}", op, count));
  if (names.empty()) names.emplace_back("copy");
  return names;
}

int64_t bytesMoved(const Schedule& schedule, Launch launch) {
  int64_t moved = 0;
  for (const Op op : {Op::Load, Op::Store}) {
    for (const auto& [buffer, bytes] : trafficOf(schedule, launch, op)) moved += bytes;
  }
  return moved;
}

std::string explainGroups(const BackendJob& job, const std::vector<std::string>& inputNames,
                          const std::vector<Method>& methods) {
  const Explainer explainer(job, inputNames);
  const std::vector<Launch> kernels = job.schedule.launches();
  std::string text = fmt::format("{} kernel{}, {} of workspace\n", kernels.size(),
                                 kernels.size() == 1 ? "" : "s", byteText(job.schedule.workspaceBytes));
  for (size_t number = 0; number < kernels.size(); ++number)
    text += "\n" + explainer.group(kernels[number], number, methods.empty() ? Method{} : methods[number]);
  return text;
}

std::string drawGroups(const BackendJob& job, const std::vector<std::string>& inputNames) {
  const Explainer explainer(job, inputNames);
  const Schedule& schedule = job.schedule;
  std::string text = "digraph groups {\n  node [fontname=Helvetica, fontsize=11, shape=plaintext];\n";
  for (int buffer = 0; buffer < static_cast<int>(schedule.buffers.size()); ++buffer) {
    if (schedule.buffers[buffer].kind == Buffer::Kind::Band) continue;
    text += fmt::format("  b{} [label={}];\n", buffer, dotLabel({explainer.bufferText(buffer)}));
  }
  const std::vector<Launch> launches = schedule.launches();
  for (size_t number = 0; number < launches.size(); ++number) {
    const Launch launch = launches[number];
    std::vector<std::string> lines = opNames(job, launch);
    lines.insert(lines.begin(), fmt::format("group {}: {}", number, loopText(launch)));
    text += fmt::format("  g{} [shape=box, style=\"rounded,filled\", fillcolor=lightblue, label={}];\n",
                        number, dotLabel(lines));
    for (const auto& read : trafficOf(schedule, launch, Op::Load))
      text += fmt::format("  b{} -> g{};\n", read.first, number);
    for (const auto& write : trafficOf(schedule, launch, Op::Store))
      text += fmt::format("  g{} -> b{};\n", number, write.first);
  }
  return text + "}\n";
}

}  // namespace frit
