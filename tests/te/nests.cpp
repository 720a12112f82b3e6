#include "te/nests.h"

#include <cstdlib>
#include <cstring>

#include "base/dtype.h"
#include "loopnest/handles.h"
#include "loopnest/schedule.h"

namespace frit::test {

std::mt19937 seededRandom() {
  const char* text = std::getenv("FRIT_TEST_SEED");
  return std::mt19937(text != nullptr ? std::stoul(text) : 0);
}

Tensor smallNumbers(const Sizes& sizes, DType dtype, int seed) {
  Tensor tensor = Tensor::empty(sizes, dtype);
  std::mt19937 random(seed);
  for (int64_t k = 0; k < tensor.numel(); ++k) {
    const Scalar value = Scalar::ofInteger(static_cast<int64_t>(random() % 9) - 4);
    writeElement(tensor.data(), storageType(dtype), k, convert(value, DType::Int64, storageType(dtype)));
  }
  return tensor;
}

const FusionCompiler& noCompiler() {
  static const FusionCompiler compiler(Config{.cxx = "no-such-compiler", .cacheDir = "/dev/null"});
  return compiler;
}

int64_t growthOf(const std::string& counter, const std::function<void()>& action) {
  const int64_t before = counters()[counter];
  action();
  return counters()[counter] - before;
}

Tensor Problem::run(const te::LoopNest& nest, const FusionCompiler& compiler) const {
  Tensor output = Tensor::empty(outputSizes, DType::Float32);
  std::memset(output.data(), 0xff, output.numel() * sizeof(float));
  nest.compile({inputs.begin(), inputs.end()}, {}, compiler)->launch(data, {output});
  return output;
}

std::vector<Problem> problems(bool runTimeSizes, int64_t width) {
  const te::ExprHandle m = runTimeSizes ? VarHandle("m") : te::ExprHandle(4);
  const te::ExprHandle n = runTimeSizes ? VarHandle("n") : te::ExprHandle(width);
  const te::BufHandle a("a", {m, 3}, DType::Float32);
  const te::BufHandle x("x", {m, n}, DType::Float32);
  const te::BufHandle b("b", {3, n}, DType::Float32);
  const Tensor data = smallNumbers({4, width});

  const auto c = te::Reduce("c", {m, n}, te::Dot(),
                            [&](auto i, auto j, auto k) { return a.load(i, k) * b.load(k, j); }, {3});
  const auto relu = te::Compute("relu", {m, n}, [&](auto i, auto j) { return te::max(c.load(i, j), 0); });

  const auto twice = te::Compute("twice", {m, n}, [&](auto i, auto j) { return x.load(i, j) * 2; });
  const auto wide = te::Compute("wide", {m, n}, [&](auto i, auto j) {
    return twice.loadOr({i, j - 1}, 0) + twice.load(i, j) + twice.loadOr({i, j + 1}, 1);
  });
  const auto tall =
      te::Compute("tall", {m - 1, n}, [&](auto i, auto j) { return wide.load(i, j) - wide.load(i + 1, j); });

  const auto top = te::Reduce("top", {m}, te::Maximum(), [&](auto i, auto k) { return x.load(i, k); }, {n});
  const auto raised =
      te::Compute("raised", {m, n}, [&](auto i, auto j) { return te::exp(x.load(i, j) - top.load(i)); });
  const auto sum = te::Reduce("sum", {m}, te::Sum(), [&](auto i, auto k) { return raised.load(i, k); }, {n});
  const auto soft =
      te::Compute("soft", {m, n}, [&](auto i, auto j) { return raised.load(i, j) / sum.load(i); });

  const te::Reducer ordered(1, [](auto total, auto term) { return term - total * 2; });
  const auto folded = te::Reduce("folded", {n}, ordered,
                                 [&](auto j, auto k, auto l) { return x.load(k, j) + b.load(l, j); }, {m, 2});
  const auto all = te::Reduce("all", {}, te::Sum(),
                              [&](auto k, auto l) { return folded.load(n - 1 - l) * x.load(k, l); }, {m, n});

  const te::BufHandle at("at", {n}, DType::Int16);
  const auto picked = te::Compute("picked", {m, n}, [&](auto i, auto j) {
    return te::cast(x.loadOr({i, at.load(j)}, 3) + x.load(i, j / 2), DType::BFloat16);
  });
  const auto odd = te::Compute("odd", {n}, [&](auto j) { return 60 / (at.load(j) + 5) % 2 == 1; });
  const auto least = te::Reduce("least", {n}, te::Minimum(),
                                [&](auto j, auto k) {
                                  return te::select(odd.loadOr({j + k}, true),
                                                    te::cast(picked.load(k, n - 1 - j), DType::Float64), 9);
                                },
                                {m});
  const auto narrow = te::Compute(
      "narrow", {m, n}, [&](auto i, auto j) { return te::cast(least.load((i + j) % n), DType::Float32); });

  return {
      {{a, b}, {c, relu}, {smallNumbers({4, 3}), smallNumbers({3, width}, DType::Float32, 2)}, {4, width}},
      {{x}, {twice, wide, tall}, {data}, {3, width}},
      {{x}, {top, raised, sum, soft}, {data}, {4, width}},
      {{x, b}, {folded, all}, {data, smallNumbers({3, width}, DType::Float32, 2)}, {}},
      {{x, at}, {picked, odd, least, narrow}, {data, smallNumbers({width}, DType::Int16, 3)}, {4, width}}};
}

std::string tryRandomPrimitive(te::LoopNest& nest, const Problem& problem, std::mt19937& random) {
  const auto pick = [&](const auto& list) { return list[random() % list.size()]; };
  const te::ForHandle loop = pick(nest.getAllLoops());
  const loopnest::Path path = loopnest::pathTo(te::Handles::open(nest).root, te::Handles::open(loop));
  const te::ForHandle outer = te::Handles::loop(pick(loopnest::loopsOn(path)));
  const loopnest::Statement* sibling =
      path.back() + (path.back() == &path[path.size() - 2]->body.back() ? 0 : 1);
  const te::ForHandle next = sibling->isLoop() ? te::Handles::loop(sibling->id) : loop;
  const te::Tensor tensor = pick(problem.tensors);
  const std::vector<te::Region> regions = random() % 2 == 0 ? nest.reads(loop) : nest.writes(loop);
  const te::BufHandle buffer = regions.empty() ? te::BufHandle(tensor) : pick(regions).buffer;
  const int64_t factor = pick(Sizes{1, 2, 2, 3, 4, 8});

  const std::vector<std::pair<std::string, std::function<void()>>> primitives{
      {"splitWithTail", [&] { nest.splitWithTail(loop, factor); }},
      {"splitWithMask", [&] { nest.splitWithMask(loop, factor); }},
      {"tile", [&] { nest.tile(outer, loop, 2, factor); }},
      {"reorder",
       [&] {
         nest.reorder({loop, outer});
       }},
      {"flatten",
       [&] {
         nest.flatten({outer, loop});
       }},
      {"fuseLoops",
       [&] {
         nest.fuseLoops({loop, next});
       }},
      {"distributeLoop", [&] { nest.distributeLoop(loop); }},
      {"unroll", [&] { nest.unroll(loop); }},
      {"vectorize", [&] { nest.vectorize(loop); }},
      {"parallelize", [&] { nest.parallelize(loop); }},
      {"computeInline", [&] { nest.computeInline(tensor); }},
      {"computeAt", [&] { nest.computeAt(tensor, loop); }},
      {"cacheAccesses", [&] { nest.cacheAccesses(buffer, "cache", loop); }},
      {"rfactor", [&] { nest.rfactor(loop); }}};
  const auto [name, primitive] = pick(primitives);
  const std::string before = nest.str();
  if (messageOf(primitive) == "no error") return name;
  CHECK(nest.str() == before);
  return "";
}

}  // namespace frit::test
