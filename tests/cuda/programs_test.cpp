// Sorting, cuts, loops and random numbers on a GPU.
#include <cmath>
#include <random>

#include "cuda/device.h"
#include "support/compiled_fixtures.h"

namespace frit::test {
namespace {

/// Each routine but Order is refused. Nothing else may be.
void checkProgramFixtures(const std::vector<Fixture>& fixtures) {
  const FusionCompiler compiler;
  for (const std::string& fault : compiledFaults(compiler, fixtures, Device::cuda())) {
    const auto has = [&](const char* text) { return fault.find(text) != std::string::npos; };
    const std::array refused{"nonzero", "argwhere", "where", "masked_select",
                             "index",   "unique",   "nms",   "fft"};
    CHECK_MESSAGE((has("no CUDA kernel") && (std::ranges::any_of(refused, has) || has("stft"))), fault);
  }
}

/// Many are equal, and floats include both zeros, both infinities and NaNs of both signs.
Tensor keysToSort(const Shape& sizes, DType dtype) {
  const Tensor keys = Tensor::empty(sizes, dtype);
  const std::array special{0.0, -0.0, HUGE_VAL, -HUGE_VAL, std::nan(""), -std::nan("")};
  std::minstd_rand random(keys.numel());
  for (int64_t k = 0; k < keys.numel(); ++k) {
    const size_t drawn = random() % 400;
    const double key = isFloating(dtype) && drawn < special.size() ? special[drawn] : drawn - 200.0;
    writeElement(keys.data(), dtype, k, convert(Scalar::ofReal(key), DType::Float64, dtype));
  }
  return keys;
}

void checkTop(const Tensor& keys, int64_t count, int dim, bool largest) {
  INFO(count, " of ", str(keys.sizes()), " along ", dim);
  Graph graph;
  graph.output(graph.call("aten::topk", {graph.input("x"), count, dim, largest}, 2)[1]);
  checkOnGpu(graph, {keys}, {0.0, 0.0});
}

Graph programOf(const std::string& parameters, const std::string& lines) {
  return Graph::parse("graph(" + parameters + R"():
  %true : bool = prim::Constant[value=1]()
  %zero : int = prim::Constant[value=0]()
  %one : int = prim::Constant[value=1]()
)" + lines);
}

/// Runs it on a stream of the user's, and compares with the interpreter.
void checkProgram(const Graph& graph, const std::vector<Tensor>& tensors,
                  const std::vector<Argument>& numbers = {}) {
  std::vector<Argument> onHost(tensors.begin(), tensors.end());
  std::vector<Argument> onGpu;
  for (const Tensor& tensor : tensors) onGpu.emplace_back(uploadAsItLies(tensor));
  for (auto* arguments : {&onHost, &onGpu})
    arguments->insert(arguments->end(), numbers.begin(), numbers.end());
  const UserStream stream;
  setSeed(3);
  const std::vector<Tensor> expected = interpreting().getOrCompile(graph, onHost)->run(onHost);
  setSeed(3);
  const std::vector<Tensor> actual = getOrCompile(graph, onGpu)->run(onGpu, stream);
  REQUIRE(actual.size() == expected.size());
  for (size_t k = 0; k < actual.size(); ++k)
    CHECK(difference(actual[k].to(Device::cpu()), expected[k], {}) == "");
}

/// Gives the last state, and the state after each step.
Graph decaying() {
  return programOf("%first : Tensor, %added : Tensor, %steps : int, %rate : float", R"(
    %last : Tensor, %all : Tensor = prim::Loop(%steps, %true, %first)
      block0(%step : int, %state : Tensor):
        %less : Tensor = aten::mul(%state, %rate)
        %more : Tensor = aten::add(%less, %added)
        %next : Tensor = aten::add(%more, %step)
        -> (%true, %next, %next)
    return (%last, %all))");
}

}  // namespace

TEST_CASE("a sample of the ops for whole programs match PyTorch, or are refused by name") {
  checkProgramFixtures(sampleFixtures(loadFixtures("programs"), 1000));
}

TEST_CASE("all ops for whole programs match PyTorch, or are refused by name" * doctest::skip()) {
  checkProgramFixtures(loadFixtures("programs"));
}

TEST_CASE("sorts are stable for any length, layout and count") {
  for (const int64_t length : {1, 2, 5, 1024, 1025, 5000}) {
    const Tensor keys = keysToSort({length < 1024 ? 700 : 2, length}, DType::Float32);
    for (const int64_t count : {length, length / 3 + 1, int64_t{1}}) checkTop(keys, count, 1, count % 2 == 0);
  }
  for (const DType dtype : {DType::Float64, DType::Int32, DType::Int64})
    checkTop(keysToSort({2100}, dtype), 2100, 0, false);
  checkTop(laidOut(keysToSort({3, 40, 5}, DType::Float32), {2, 0, 1}), 7, 1, true);
  checkTop(viewOf(keysToSort({100}, DType::Float32), {3, 30}, {0, -3}, 99), 30, 1, false);
}

TEST_CASE("a float input can be sorted") {
  checkProgram(programOf("%x : Tensor, %value : float", R"(
    %alone : Tensor = prim::NumToTensor(%value)
    %keys : Tensor = aten::expand_as(%alone, %x)
    %order : Tensor = aten::argsort(%keys)
    return (%order))"),
               {ramp({5})}, {2.5});
}

TEST_CASE("data on the GPU chooses a branch and a size") {
  const Graph graph = programOf("%x : Tensor", R"(
    %sums : Tensor = aten::cumsum(%x, %zero)
    %total : Tensor = aten::sum(%sums)
    %positive : Tensor = aten::gt(%total, %zero)
    %condition : bool = aten::Bool(%positive)
    %y : Tensor = prim::If(%condition)
      block0():
        %count : int = aten::Int(%total)
        %head : Tensor = aten::slice(%sums, %zero, %zero, %count, %one)
        -> (%head)
      block1():
        %negated : Tensor = aten::neg(%sums)
        -> (%negated)
    return (%y))");
  for (const double step : {0.25, 1.0, -1.0}) checkProgram(graph, {ramp({4}, DType::Float32, 0, step)});
}

TEST_CASE("a loop takes operands of any layout and alignment") {
  for (const int steps : {0, 1, 5}) checkProgram(decaying(), {ramp({2, 4}), ramp({4})}, {steps, 0.5});
  checkProgram(decaying(), {laidOut(ramp({3, 3}), {1, 0}), viewOf(ramp({4}), {3}, {1}, 1)}, {5, 0.5});
  Graph bound = decaying();
  bound.bind("first", ramp({2, 4}));
  checkProgram(bound, {ramp({4})}, {3, 0.5});
}

TEST_CASE("a loop whose steps are known never waits, so it can be captured") {
  const Tensor x = ramp({4}).to(Device::cuda());
  const std::vector outputs{ramp({4}).to(Device::cuda()), ramp({3, 4}).to(Device::cuda())};
  const auto fusion = getOrCompile(decaying(), {x, x, 3, 1.0});
  fusion->launch({x, x, 3, 0.0}, outputs);
  const UserStream stream;
  cuda::Gpu::at(0).synchronize();
  stream.replay(stream.capture([&] { fusion->launch({x, x, 3, 1.0}, outputs, stream); }));
  CHECK(valuesOnGpu(outputs[0]) == std::vector<double>{3, 7, 11, 15});
}

TEST_CASE("data ends a loop, whose steps draw random numbers and grow") {
  const std::string head = R"(
    %last : Tensor, %all : Tensor = prim::Loop(%most, %true, %x)
      block0(%step : int, %now : Tensor):)";
  const std::string tail = R"(
        %sum : Tensor = aten::sum(%next)
        %total : float = aten::Float(%sum)
        %again : bool = aten::lt(%total, %limit)
        -> (%again, %next, %piece)
    return (%last, %all))";
  for (const char* body : {R"(
        %piece : Tensor = aten::rand_like(%now)
        %next : Tensor = aten::add(%now, %piece))",
                           R"(
        %piece : Tensor = aten::max(%now)
        %both : Tensor[] = prim::ListConstruct(%now, %x)
        %next : Tensor = aten::cat(%both, %zero))"}) {
    checkProgram(programOf("%x : Tensor, %most : int, %limit : float", head + body + tail), {ramp({4})},
                 {100, 20.0});
  }
}

TEST_CASE("a seed gives the same random numbers on the GPU as on the CPU") {
  checkProgram(graphOfOp("aten::rand_like", 1), {ramp({300})});
  checkProgram(graphOfOp("aten::multinomial", 1, {3}), {ramp({2, 9}, DType::Float32, 1)});
}

}  // namespace frit::test
