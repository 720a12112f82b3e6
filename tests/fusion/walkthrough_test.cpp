// Writes the blocks of docs/walkthrough.md. FRIT_TEST_REWRITE=1 saves them as they are now.
#ifdef __x86_64__
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <fstream>

#include "backend/cpu/methods.h"
#include "jit/files.h"
#include "lower/lower_graph.h"
#include "runtime/reports/inspect.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

constexpr const char* kWalkedGraph = R"(graph(%x : Float(12, 32),
      %w : Float(32, 48),
      %b : Float(48)):
  %last : int = prim::Constant[value=-1]()
  %product : Tensor = aten::mm(%x, %w)
  %shifted : Tensor = aten::add(%product, %b)
  %active : Tensor = aten::relu(%shifted)
  %y : Tensor = aten::softmax(%active, %last)
  return (%y)
)";

std::string formulaText(const Expr& expr) {
  if (expr->op == Op::Constant || expr->op == Op::Parameter) return fmt::format("{}", expr->value.real());
  std::vector<std::string> parts;
  for (const Index& index : expr->indices) parts.push_back(fmt::format("i{}", index.terms().at(0).variable));
  if (expr->op == Op::Load) return fmt::format("s{}[{}]", expr->stage->id, fmt::join(parts, ", "));
  for (const Expr& operand : expr->operands) {
    if (operand) parts.push_back(formulaText(operand));
  }
  return fmt::format("{}({})", facts(expr->op).name, fmt::join(parts, ", "));
}

std::string stagesText(const Program& program) {
  std::string text;
  for (const StageRef& stage : program.stages()) {
    std::string body = stage->body ? formulaText(stage->body) : stage->tensor ? "a constant" : "an input";
    if (stage->kind == Stage::Kind::Reduce)
      body = fmt::format("{} over {} of {}", facts(stage->combine).name, stage->domain.back(), body);
    text += fmt::format("s{:<3}{:<10}{}\n", stage->id, str(stage.shape()), body);
  }
  return text;
}

std::string instructionsText(const FusedKernel& kernel) {
  std::string text = fmt::format("extents {}\n", str(kernel.extents));
  for (const Instruction& each : kernel.code) {
    std::string line = fmt::format("v{} = {}", &each - kernel.code.data(), facts(each.op).name);
    for (const ValueNumber operand : each.operands) line += operand < 0 ? "" : fmt::format(" v{}", operand);
    if (each.op == Op::Constant) line += fmt::format(" {}", each.literal.real());
    if (each.hasForm())
      line = fmt::format("{:<17}buffer {}, strides {}", line, kernel.forms[each.slot].buffer,
                         str(kernel.forms[each.slot].strides));
    text += line + "\n";
  }
  return text;
}

std::string stepsText(const cpu::PlanWriter& writer) {
  const cpu::StepList& plan = writer.plan;
  REQUIRE(plan.steps.size() == 2);
  REQUIRE(writer.derivations.size() == 1);
  const auto detailsOf = [&](const run::Step& step) {
    return static_cast<const void*>(&plan.words[step.details]);
  };
  const auto& packing = *static_cast<const run::Preparation*>(detailsOf(writer.derivations[0].step));
  const run::Gemm& gemm = static_cast<const run::Product*>(detailsOf(plan.steps[0]))->gemm;
  const auto& loops = *static_cast<const run::Loops*>(detailsOf(plan.steps[1]));
  return fmt::format("once    Preparation  {} panels of {} columns, by kernel {}\n",
                     writer.derivations[0].step.tasks.size(), packing.core.panelWidth, packing.matrix.pack) +
         fmt::format(
             "step 0  Product      {} task: {} rows, {} columns, depth {}; core kernel {}, epilogue kernel "
             "{}\n",
             plan.steps[0].tasks.size(), gemm.rows, gemm.columns, gemm.depth, gemm.core.multiply,
             gemm.epilogue.loops.kernel) +
         fmt::format("step 1  Loops        {} task: {} rows of {} steps; kernel {}\n",
                     plan.steps[1].tasks.size(), loops.params.rows, loops.params.steps, loops.kernel);
}

}  // namespace

TEST_CASE("the walkthrough shows what Frit does") {
  Graph graph = Graph::parse(kWalkedGraph);
  graph.bind("w", ramp({32, 48}));
  const Program program =
      lowerGraph(irOf(graph),
                 {inputStage(0, DType::Float32, {12, 32}, {32, 1}), inputStage(1, DType::Float32, {48}, {1})},
                 Device::CPU);
  const BackendJob job{fuse(program, {{program.outputs[0], 2, {48, 1}}}, true),
                       {},
                       std::vector<ArgumentFacts>(3),
                       "",
                       program.origins};
  const Config config{.cxxFlags = "-march=x86-64-v3", .cacheDir = Config::fromEnv().cacheDir};
  const HostCompiler compiler(config);
  cpu::PlanWriter writer(job, compiler.target());
  for (const Launch launch : job.schedule.launches()) cpu::addSteps(launch, writer);
  const auto& product =
      reinterpret_cast<const run::Product&>(writer.plan.words[writer.plan.steps[0].details]);

  const std::string path = FRIT_SOURCE_DIR "/docs/walkthrough.md";
  std::string page = readWholeFile(path);
  const auto fill = [&](const std::string& title, const std::string& text) {
    const size_t start = page.find('\n', page.find("```text " + title)) + 1;
    page.replace(start, page.find("```", start) - start, text);
  };
  fill("graph", kWalkedGraph);
  fill("stages", stagesText(program));
  fill("groups", inspect(FusionCompiler(config), graph, {}, Device::cpu(), "").groups);
  fill("instructions", instructionsText(job.schedule.kernels[0]));
  fill("steps", stepsText(writer));
  fill("source", writer.kernels[product.gemm.epilogue.loops.kernel].print().text);
  if (std::getenv("FRIT_TEST_REWRITE") != nullptr) std::ofstream(path) << page;
  CHECK(page == readWholeFile(path));
}

}  // namespace frit::test
#endif
