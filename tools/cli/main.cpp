// The `frit` command's options and exit statuses.
#include <fmt/core.h>
#include <frit/frit.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/precision.h"
#include "commands.h"

namespace frit::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

struct Options {
  Request request;
  BuildOptions build;
  std::string output;
  std::string arch;
  std::string action;
  std::string trace;
  bool steps = false;
  bool stats = false;
  bool source = false;
  bool dot = false;
  bool json = false;
  bool markdown = false;
};

std::string checkSetting(const std::string& setting) {
  return setting.find('=') == std::string::npos ? "expected NAME=VALUE, found " + setting : "";
}

std::string checkOutput(const std::string& path) {
  return path.ends_with(".safetensors") || path.ends_with(".npy") ? ""
                                                                  : "expected a .safetensors or .npy file";
}

CLI::App* addGraphCommand(CLI::App& app, Options& options, const char* name, const char* description) {
  Request& request = options.request;
  CLI::App* command = app.add_subcommand(name, description);
  command
      ->add_option("GRAPH", request.graph,
                   "A .onnx file, a file of TorchScript IR, or the folder of an export")
      ->required()
      ->type_name("");
  command
      ->add_option("FILE", request.files,
                   "Inputs: .npy in order, .safetensors or .npz by name. Default: random data")
      ->type_name("");
  command->add_option("--weights", request.weights, "Bind the tensors of a .safetensors file as constants")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command->add_option("--set", request.settings, "Give an int, float or bool input its value")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->check(checkSetting);
  const auto setDevice = [&request](const std::string& device) {
    request.device = device == "cuda" ? Device::cuda() : Device::cpu();
  };
  command->add_option_function<std::string>("--device", setDevice, "Default: cpu")
      ->type_name("cpu|cuda")
      ->check(CLI::IsMember({"cpu", "cuda"}).description(""));
  const auto setPrecision = [&request](const std::string& text) { request.precision = precisionNamed(text); };
  command
      ->add_option_function<std::string>("--precision", setPrecision,
                                         "Of products and convolutions. Default: exact")
      ->type_name("exact|bf16|int8|int4")
      ->check(CLI::IsMember(std::vector<std::string>(kPrecisionNames.begin(), kPrecisionNames.end()))
                  .description(""));
  command->add_flag("--stats", options.stats, "Print the counters on stderr");
  return command;
}

void addExplain(CLI::App& app, Options& options) {
  CLI::App* command = addGraphCommand(app, options, "explain", "Show the fusion groups and why each ends");
  CLI::Option* source = command->add_flag("--source", options.source, "Print the generated kernels instead");
  command->add_flag("--dot", options.dot, "Print the groups for Graphviz instead")->excludes(source);
  command->add_option("--arch", options.arch, "With --device cuda: compile for this GPU, such as sm_90")
      ->type_name("ARCH");
  command->callback([&options] {
    if (!options.arch.empty() && options.request.device.kind != Device::CUDA) {
      throw CLI::RequiresError("--arch", "--device cuda");
    }
    const Explanation text = options.source ? Explanation::Source : Explanation::Groups;
    explain(options.request, options.dot ? Explanation::Dot : text, options.arch);
  });
}

void addBuild(CLI::App& app, Options& options) {
  CLI::App* command = addGraphCommand(app, options, "build", "Build a library that runs with no compiler");
  command->remove_option(command->get_option("--device"));
  BuildOptions& wanted = options.build;
  command->add_option("-o,--output", wanted.folder, "The folder for NAME.h, libNAME.so and NAME.weights")
      ->required()
      ->type_name("DIR");
  command->add_option("--name", wanted.name, "The prefix of the library's functions")
      ->required()
      ->type_name("NAME");
  command->add_option("--shape", wanted.shapes, "The sizes of an input, as in input0=1..8,1..256")
      ->type_name("INPUT=SIZES")
      ->allow_extra_args(false)
      ->check(checkSetting);
  command
      ->add_option("--target", wanted.targets, "native, or -march names with commas. Default: AVX2 or NEON")
      ->type_name("TARGET")
      ->allow_extra_args(false)
      ->delimiter(',');
  command->callback([&options] { build(options.request, options.build); });
}

void addCommands(CLI::App& app, Options& options) {
  CLI::App* command = addGraphCommand(app, options, "run", "Run a graph, and summarise or save its outputs");
  command->add_option("-o,--output", options.output, "Save the outputs in a .safetensors or .npy file")
      ->type_name("OUT")
      ->check(checkOutput);
  command->add_option_function<uint64_t>("--seed", setSeed, "The seed of the graph's random ops")
      ->type_name("N");
  command->callback([&options] { run(options.request, options.output); });

  addExplain(app, options);

  command = addGraphCommand(app, options, "bench", "Time a graph, fused and unfused");
  command->add_flag("--json", options.json, "Print the figures as JSON");
  command->add_flag("--steps", options.steps, "Time each step instead");
  command->add_option("--trace", options.trace, "Save the steps of one call, for Perfetto")
      ->type_name("FILE");
  command->callback([&options] {
    if (!options.steps && options.trace.empty()) return bench(options.request, options.json);
    benchSteps(options.request, options.steps || options.json, options.json, options.trace);
  });

  addBuild(app, options);

  command = app.add_subcommand("ops", "List the supported ops by class");
  command->add_flag("--markdown", options.markdown)->group("");
  command->callback([&options] { options.markdown ? printOpsAsMarkdown() : printOps(); });

  app.add_subcommand("doctor", "Show the compiler, instruction set, CUDA and cache found")->callback(doctor);

  command = app.add_subcommand("cache", "Show the size of the disk cache, or clear it");
  command->add_option("ACTION", options.action)
      ->type_name("clear")
      ->check(CLI::IsMember({"clear"}).description(""));
  command->callback([&options] { cache(!options.action.empty()); });
}

int dispatch(int argc, char** argv) {
  Options options;
  CLI::App app("Frit fuses the ops of a tensor graph into a few compiled kernels.", "frit");
  app.require_subcommand(0, 1);
  addCommands(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }
  if (std::fflush(stdout) != 0) fail("cannot write to stdout: {}", std::strerror(errno));
  if (options.stats) {
    for (const auto& [name, count] : counters()) fmt::print(stderr, "{} {}\n", name, count);
  }
  return 0;
}

}  // namespace
}  // namespace frit::cli

int main(int argc, char** argv) {
  try {
    return frit::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "frit: error: %s\n", error.what());
    return frit::cli::kFailure;
  }
}
