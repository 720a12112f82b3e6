#include "emit/templates.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace frit {
namespace {

const std::map<std::string_view, std::string_view>& embeddedFiles() {
  static const std::map<std::string_view, std::string_view> files{
#include "templates.inc"
  };
  return files;
}

/// Removes the first line from `text` and returns it, without its end.
std::string_view takeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

}  // namespace

std::string_view templateText(std::string_view path) {
  const auto file = embeddedFiles().find(path);
  if (file == embeddedFiles().end()) fail("there is no template {}", path);
  return file->second;
}

std::string fillTemplate(std::string_view path,
                         const std::vector<std::pair<std::string_view, std::string>>& holes) {
  std::string result;
  for (std::string_view text = templateText(path); !text.empty();) {
    std::string_view line = takeLine(text);
    if (line.starts_with("//!")) continue;
    const std::string_view indent = line.substr(0, line.find_first_not_of(' '));
    bool isBlock = false;
    for (size_t open = line.find("${"); open != std::string_view::npos; open = line.find("${")) {
      const size_t close = line.find('}', open);
      const std::string_view name = line.substr(open + 2, close - open - 2);
      const auto hole = std::ranges::find(holes, name, &std::pair<std::string_view, std::string>::first);
      if (hole == holes.end()) fail("nothing fills the hole {} of template {}", name, path);
      isBlock = line.data() == indent.data() && open == indent.size() && close + 1 == line.size();
      for (std::string_view lines = hole->second; isBlock && !lines.empty();) {
        result.append(indent).append(takeLine(lines)).append("\n");
      }
      if (!isBlock) result.append(line.substr(0, open)).append(hole->second);
      line.remove_prefix(close + 1);
    }
    if (!isBlock) result.append(line).append("\n");
  }
  return result;
}

void addPrelude(std::string_view folder, std::string_view path, std::vector<std::string_view>& preludes) {
  const std::string_view text = templateText(fmt::format("{}/{}", folder, path));
  if (std::ranges::find(preludes, text) != preludes.end()) return;
  constexpr std::string_view kNeeds = "// needs: ";
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = takeLine(rest);
    if (line.starts_with(kNeeds)) addPrelude(folder, line.substr(kNeeds.size()), preludes);
  }
  preludes.push_back(text);
}

void addMathPreludes(std::string_view folder, const Kernel& code, std::vector<std::string_view>& preludes) {
  for (const Instruction& instruction : code) {
    const Op op = instruction.op;
    if ((op < Op::Exp || op > Op::Gelu) && (op < Op::Pow || op > Op::Hypot)) continue;
    const std::string own = fmt::format("math/{}.h", facts(op).name);
    addPrelude(folder, embeddedFiles().contains(fmt::format("{}/{}", folder, own)) ? own : "math/library.h",
               preludes);
  }
}

}  // namespace frit
