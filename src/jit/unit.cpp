#include "jit/unit.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

namespace frit {
namespace {

/// Less text than this compiles faster than another compiler starts, reads the preludes and links.
constexpr size_t kSmallestUnitBytes = 1024;
/// On average, a loop that the compiler unrolls costs it as much as so much more text.
constexpr size_t kUnrolledLoopBytes = 2000;

/// The position of the first `closing` or line end from `position` that no backslash escapes.
size_t findUnescaped(std::string_view text, size_t position, char closing) {
  while (position < text.size() && text[position] != closing && text[position] != '\n') {
    position += text[position] == '\\' ? 2 : 1;
  }
  return std::min(position, text.size());
}

/// The length of plain text that would take as long to compile.
size_t effortOf(const KeyedKernel& kernel) {
  const std::string& text = kernel.source->text;
  size_t bytes = text.size();
  for (size_t at = 0; (at = text.find("#pragma GCC unroll", at)) != std::string::npos; ++at)
    bytes += kUnrolledLoopBytes;
  return bytes;
}

}  // namespace

std::string withoutComments(std::string_view source) {
  std::string code;
  for (size_t i = 0; i < source.size();) {
    const std::string_view rest = source.substr(i);
    if (rest.starts_with("R\"")) return code.append(rest);  // anything may be inside a raw string
    if (rest.starts_with("//")) {
      i = std::min(source.find('\n', i), source.size());
      if (source[i - 1] == '\\') return code.append(rest);  // the comment swallows the next line
    } else if (rest.starts_with("/*")) {
      i += std::min(rest.find("*/", 2), rest.size()) + 2;
      code += ' ';
    } else if (rest[0] == '"' || rest[0] == '\'') {
      const size_t length = findUnescaped(rest, 1, rest[0]) + 1;
      code += rest.substr(0, length);
      i += length;
    } else {
      if (rest[0] == '\n') code.erase(code.find_last_not_of(" \n") + 1);
      if (rest[0] != '\n' || !code.empty()) code += rest[0];
      ++i;
    }
  }
  return code;
}

std::vector<KeyedKernel> keyKernels(const std::vector<KernelSource>& kernels, const Digest& toolchain) {
  std::map<std::string_view, std::string> preludeDigests;
  std::vector<KeyedKernel> keyed;
  for (const KernelSource& kernel : kernels) {
    std::string parts = toolchain.hex();
    for (const std::string_view prelude : kernel.preludes) {
      std::string& digest = preludeDigests[prelude];
      if (digest.empty()) digest = digestOf(withoutComments(prelude)).hex();
      parts += digest;
    }
    keyed.push_back({&kernel, digestOf(parts + digestOf(withoutComments(kernel.text)).hex())});
  }
  return keyed;
}

std::vector<CompileUnit> splitIntoUnits(std::vector<KeyedKernel> kernels, size_t cores) {
  size_t total = 0;
  for (const KeyedKernel& kernel : kernels) total += effortOf(kernel);
  const size_t count = std::min({cores, kernels.size(), std::max<size_t>(total / kSmallestUnitBytes, 1)});

  std::ranges::stable_sort(kernels, std::greater(), effortOf);
  std::vector<CompileUnit> units(count);
  std::vector<size_t> sizes(count);
  for (const KeyedKernel& kernel : kernels) {
    const auto smallest = std::ranges::min_element(sizes);
    units[smallest - sizes.begin()].push_back(kernel);
    *smallest += effortOf(kernel);
  }
  return units;
}

std::string sourceOfUnit(const CompileUnit& unit) {
  std::string source;
  std::set<std::string_view> written;
  for (const KeyedKernel& kernel : unit) {
    for (const std::string_view prelude : kernel.source->preludes) {
      if (written.insert(prelude).second) source += fmt::format("{}\n", prelude);
    }
    source += fmt::format(
        "#define FRIT_KERNEL {0}\n#define FRIT_NAMESPACE {0}_detail\n{1}\n"
        "#undef FRIT_KERNEL\n#undef FRIT_NAMESPACE\n\n",
        kernel.symbol(), kernel.source->text);
  }
  return source;
}

}  // namespace frit
