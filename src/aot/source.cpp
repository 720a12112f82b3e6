#include "aot/source.h"

#include <fmt/ranges.h>

#include <set>
#include <thread>

#include <algorithm>
#include "base/error.h"
#include "emit/templates.h"
#include "jit/unit.h"

namespace frit::aot {
namespace {

/// Files of more kernels than this would take one compiler past its time limit on a slow machine.
constexpr size_t kMaxKernelsOfFile = 48;

/// A C string of any bytes. Nothing in it can end a comment or a line, or form a trigraph.
std::string literal(std::string_view bytes, size_t lineLength = std::string::npos) {
  std::string text = "\"";
  size_t lineStart = 0;
  for (const char byte : bytes) {
    if (text.size() - lineStart > lineLength) lineStart = text.append("\"\n\"").size();
    const bool isPlain =
        byte >= ' ' && byte <= '~' && std::string_view("\"\\?*").find(byte) == std::string_view::npos;
    text += isPlain ? std::string(1, byte) : fmt::format("\\{:03o}", static_cast<unsigned char>(byte));
  }
  return text + '"';
}

std::string byteTable(const std::string& name, std::string_view bytes) {
  constexpr size_t kLineLength = 104;
  return fmt::format("static const char {}[] =\n{};\n", name, literal(bytes, kLineLength));
}

std::string describePorts(const char* list, const std::vector<Port>& ports) {
  std::string text;
  for (size_t k = 0; k < ports.size(); ++k) {
    std::vector<std::string> sizes;
    for (const Range& range : ports[k].sizes) {
      const std::string least = range == kAnySize ? "varies" : std::to_string(range.least);
      sizes.push_back(range.most > range.least ? fmt::format("{}..{}", least, range.most) : least);
    }
    text += fmt::format("//   {}[{}]  {} [{}]  {}\n", list, k, name(ports[k].dtype), fmt::join(sizes, ", "),
                        literal(ports[k].name));
  }
  return text;
}

std::string portTable(const char* what, const std::vector<Port>& ports) {
  std::string text;
  for (const auto& [name, dtype, sizes] : ports) {
    Shape least, most;
    for (const Range& range : sizes) least.push_back(range.least), most.push_back(range.most);
    text += fmt::format("{{{}, {}, {}, {{{}}}, {{{}}}}},\n", literal(what + name), elementSize(dtype),
                        sizes.size(), fmt::join(least, ", "), fmt::join(most, ", "));
  }
  return text;
}

/// Moves the code into a namespace of its own. The linker would otherwise merge the inline functions of
/// different targets, and of different models.
std::string inNamespace(const std::string& name, std::string code) {
  return fmt::format("#define frit {}\n{}\n#undef frit\n", name, std::move(code));
}

std::string kernelText(const CompileUnit& unit, const std::string& space) {
  constexpr std::string_view kExported = "visibility(\"default\")";
  std::string text = sourceOfUnit(unit);
  for (size_t at = 0; (at = text.find(kExported, at)) != std::string::npos;)
    text.replace(at, kExported.size(), "visibility(\"hidden\")");
  return inNamespace(space, std::move(text));
}

/// The macros that the target's flags would set, and those of the preludes, which an earlier section has set.
std::string sectionMacros(const Target& target, const std::string& kernels) {
  std::set<std::string> own{"FRIT_LIBMVEC"};
  constexpr std::string_view kDefinition = "#define FRIT_";
  for (size_t at = 0; (at = kernels.find(kDefinition, at)) != std::string::npos; ++at) {
    const size_t start = kernels.find(' ', at) + 1;
    own.insert(kernels.substr(start, kernels.find_first_of(" (\n", start) - start));
  }
  const HostTarget& code = target.toolchain.target;
  for (const KnownFeature& known : knownFeatures(code)) own.insert(known.macros.begin(), known.macros.end());
  std::string text;
  for (const std::string& macro : own) {
    text += fmt::format("#undef {}\n", macro);
    if (const size_t at = code.macros.find("#define " + macro + " "); at != std::string::npos)
      text += code.macros.substr(at, code.macros.find('\n', at) - at) + "\n";
  }
  constexpr std::string_view kVectorLibrary = "-DFRIT_LIBMVEC=";
  for (const std::string& flag : target.toolchain.command) {
    if (flag.starts_with(kVectorLibrary))
      text += "#define FRIT_LIBMVEC " + flag.substr(kVectorLibrary.size()) + "\n";
  }
  return text;
}

std::string section(const Target& target, const std::string& kernels) {
  const bool isArm = target.toolchain.target.has("__aarch64__");
  std::vector<std::string> names;
  for (const built::Feature& feature : target.features) names.emplace_back(feature.name);
  const std::string list = fmt::format("{}", fmt::join(names, ","));
  return fillTemplate("aot/section.cpp",
                      {{"name", literal(target.name)},
                       {"macros", sectionMacros(target, kernels)},
                       {"clangFeatures", list},
                       {"gccFeatures", isArm ? fmt::format("+{}", fmt::join(names, "+")) : list},
                       {"kernels", kernels}});
}

class SourcePrinter {
 public:
  SourcePrinter(const Build& build, const Contents& contents)
      : build_(build), contents_(contents), name_(build.order.name) {}

  Sources run() && {
    sources_.header = fillTemplate("aot/net.h", {{"name", name_},
                                                 {"ports", describePorts("inputs", contents_.inputs) +
                                                               describePorts("outputs", contents_.outputs)}});
    for (size_t k = 0; k < contents_.targets.size(); ++k) addTarget(k);
    tables_ += byteTable("kBundle", contents_.bundle);
    const built::WeightsHeader weights = build_.weights.finish(digestOf(sources_.header + tables_));

    const bool isFixed = contents_.bundle.empty();
    std::vector<std::string_view> engine;
    addPrelude("cpu", isFixed ? "run/plan.h" : "isa/processor.h", engine);
    addPrelude("cpu", "isa/features.h", engine);
    addPrelude("aot", isFixed ? "fixed.h" : "planned.h", engine);
    std::string main = fmt::format("{}\n", fmt::join(engine, "\n")) +
                       fillTemplate("aot/library.cpp",
                                    {{"name", name_},
                                     {"tables", tables_},
                                     {"inputs", portTable("input ", contents_.inputs)},
                                     {"outputs", portTable("output ", contents_.outputs)},
                                     {"inputCount", std::to_string(contents_.inputs.size())},
                                     {"outputCount", std::to_string(contents_.outputs.size())},
                                     {"targets", targets_},
                                     {"mark", fmt::format("{:#x}, {:#x}", weights.mark[0], weights.mark[1])},
                                     {"bytes", std::to_string(weights.bytes)}});
    main = sources_.header + (isFixed ? inNamespace("frit_" + name_ + "_engine", main) : main);
    sources_.main = declarations_ + main;
    if (isFixed)
      sources_.single =
          fillTemplate("aot/single.cpp", {{"name", name_}, {"sections", sections_}, {"main", main}});
    return std::move(sources_);
  }

 private:
  void addTarget(size_t number) {
    const Target& target = build_.compilers.targets[number];
    const TargetCode& code = contents_.targets[number];
    const std::string space = fmt::format("frit_{}_target{}", name_, number);
    std::string addresses, features;
    std::set<std::string> symbols;
    CompileUnit distinct;
    for (const KeyedKernel& kernel : keyKernels(code.kernels, digestOf(space + target.name))) {
      addresses += fmt::format("    reinterpret_cast<void*>(&{0}_detail::{0}),\n", kernel.symbol());
      if (!symbols.insert(kernel.symbol()).second) continue;
      distinct.push_back(kernel);
      declarations_ += fmt::format("namespace {0}_detail {{ extern \"C\" void {0}(); }}\n", kernel.symbol());
    }
    const size_t files =
        std::max<size_t>(std::thread::hardware_concurrency(), distinct.size() / kMaxKernelsOfFile + 1);
    for (const CompileUnit& unit : splitIntoUnits(distinct, files))
      sources_.kernels.push_back({&target, kernelText(unit, space)});
    if (contents_.bundle.empty()) sections_ += section(target, kernelText(distinct, space));

    for (const auto& [name, leaf, subleaf, word, bit] : target.features)
      features += fmt::format("    {{\"{}\", {:#x}, {}, {}, {}}},\n", name, leaf, subleaf, word, bit);
    tables_ += fmt::format("static void* const kKernels{}[] = {{\n{}    nullptr}};\n", number, addresses) +
               fmt::format("static const Feature kFeatures{}[] = {{\n{}    {{}}}};\n", number, features) +
               byteTable(fmt::format("kPlan{}", number), code.plan);
    targets_ += fmt::format("{{{1}, kFeatures{0}, {2}, kKernels{0}, kPlan{0}}},\n", number,
                            literal(target.name), target.usesTiles());
  }

  const Build& build_;
  const Contents& contents_;
  const std::string& name_;
  Sources sources_;
  std::string declarations_, tables_, targets_, sections_;
};

}  // namespace

Sources printSources(const Build& build, const Contents& contents) {
  return SourcePrinter(build, contents).run();
}

}  // namespace frit::aot
