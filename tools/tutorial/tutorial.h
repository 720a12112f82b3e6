// The code in docs/tensor-expressions.md. The tests check that the two agree, and run it.
#pragma once

#include <frit/frit.h>
#include <frit/ops.h>

namespace tutorial {

namespace te = frit::te;

inline void rowShares(const frit::Tensor& input, const frit::Tensor& output) {
  te::BufHandle a("a", {64, 100}, frit::DType::Float32);
  te::Tensor sums = te::Reduce("sums", {64}, te::Sum(),
                               [&](te::VarHandle i, te::VarHandle k) { return a.load(i, k); }, {100});
  te::Tensor shares = te::Compute(
      "shares", {64, 100}, [&](te::VarHandle i, te::VarHandle j) { return a.load(i, j) / sums.load(i); });

  te::LoopNest nest({shares});
  auto loops = nest.getLoopStmtsFor(shares);
  nest.vectorize(nest.splitWithTail(loops[1], 16).inner);
  nest.parallelize(loops[0]);
  nest.compile({a})->launch({input}, {output});
}

struct Step {
  std::string name;
  std::shared_ptr<te::CompiledNest> kernel;
  std::string loops;
};

/// The product of two square matrices, after each step of its schedule. A tile has `width` columns.
inline std::vector<Step> matmulSteps(int64_t n, int64_t width) {
  te::BufHandle a("a", {n, n}, frit::DType::Float32);
  te::BufHandle b("b", {n, n}, frit::DType::Float32);
  auto product = [&](te::VarHandle i, te::VarHandle j, te::VarHandle k) {
    return a.load(i, k) * b.load(k, j);
  };
  te::Tensor c = te::Reduce("c", {n, n}, te::Dot(), product, {n});
  te::LoopNest nest({c});

  std::vector<Step> steps;
  const auto keep = [&](const char* name) { steps.push_back({name, nest.compile({a, b}), nest.str()}); };
  keep("naive");

  auto loops = nest.getLoopStmtsFor(c);
  auto [down, across, row, column] = nest.tile(loops[0], loops[1], 6, width);
  auto k = loops[2];
  nest.reorder({across, down, k, row, column});
  nest.vectorize(column);
  keep("tiled");

  auto tile = nest.cacheAccesses(c, "tile", k);
  for (const auto& rowAndColumn : {tile.fill, tile.flush}) {
    nest.unroll(rowAndColumn[0]);
    nest.vectorize(rowAndColumn[1]);
  }
  nest.unroll(row);
  keep("in registers");

  auto panel = nest.cacheAccesses(b, "panel", down);
  nest.vectorize(panel.fill[1]);
  keep("packed");

  nest.parallelize(across);
  keep("parallel");
  return steps;
}

/// `c` is a product of `a` and `b`.
inline std::shared_ptr<te::CompiledNest> onGpu(const te::BufHandle& a, const te::BufHandle& b,
                                               const te::Tensor& c) {
  te::LoopNest nest({c});
  auto loops = nest.getLoopStmtsFor(c);
  auto columns = nest.splitWithMask(loops[1], 128);
  nest.bindToGpuBlocks(loops[0], 1);
  nest.bindToGpuBlocks(columns.outer, 0);
  nest.bindToGpuThreads(columns.inner);
  return nest.compile({a, b}, frit::Device::cuda());
}

inline frit::Graph graphWithCustomOp() {
  frit::registerOp("my::difference(Tensor x, float scale=1.0)", [](const frit::OpCall& call) {
    te::BufHandle x = call[0].tensor();
    te::ExprHandle scale = call[1].scalar(x.dtype());
    return te::Compute("difference", x.dims(), [&](te::VarHandle i, te::VarHandle j) {
      return (x.load(i, j) - x.loadOr({i, j - 1}, 0)) * scale;
    });
  });

  frit::Graph graph;
  frit::Value x = graph.input("x");
  graph.output(graph.call("aten::relu", {graph.call("my::difference", {x + 1.0, 0.5})}));
  return graph;
}

inline void overrideHardsigmoid() {
  frit::registerOverride(
      "aten::hardsigmoid", frit::Device::CPU, [](const frit::OpCall& call) -> frit::OpValue {
        te::BufHandle x = call[0].tensor();
        if (x.dtype() != frit::DType::Float32) return std::nullopt;
        return te::Compute("hardsigmoid", x.dims(), [&](const std::vector<te::VarHandle>& position) {
          return te::min(te::max(te::fma(x.load(position), 1.0 / 6, 0.5), 0), 1);
        });
      });
}

}  // namespace tutorial
