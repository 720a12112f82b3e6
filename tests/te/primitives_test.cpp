// What each primitive makes of a small nest.
#include "te/nests.h"

namespace frit::test {
namespace {

struct Rows {
  te::BufHandle a{"a", {4, 6}, DType::Float32};
  te::Tensor b = te::Compute("b", {4, 6}, [&](auto i, auto j) { return a.load(i, j) * 2; });
  te::Tensor c = te::Reduce("c", {4}, te::Sum(), [&](auto i, auto j) { return b.load(i, j); }, {6});
  te::LoopNest map{{b}};
  te::LoopNest both{{c}};
  std::vector<te::ForHandle> ofMap = map.getLoopStmtsFor(b);
  std::vector<te::ForHandle> ofSum = both.getLoopStmtsFor(c);
};

TEST_CASE_FIXTURE(Rows, "splitWithTail and unroll") {
  map.unroll(map.splitWithTail(ofMap[1], 4).tail.value());
  CHECK("\n" + map.str() == R"(
for i in 0..4:
  for j_outer in 0..1:
    for j_inner in 0..4:
      b[i, j_outer * 4 + j_inner] = a[i, j_outer * 4 + j_inner] * 2
  for j_tail in 0..2 (unrolled):
    b[i, j_tail + 4] = a[i, j_tail + 4] * 2
)");
  CHECK_FALSE(map.splitWithTail(ofMap[0], 2).tail);
}

TEST_CASE_FIXTURE(Rows, "tile and parallelize") {
  map.parallelize(map.tile(ofMap[0], ofMap[1], 2, 3)[0]);
  CHECK("\n" + map.str() == R"(
for i_outer in 0..2 (parallel):
  for j_outer in 0..2:
    for i_inner in 0..2:
      for j_inner in 0..3:
        b[i_outer * 2 + i_inner, j_outer * 3 + j_inner] = a[i_outer * 2 + i_inner, j_outer * 3 + j_inner] * 2
)");
}

TEST_CASE_FIXTURE(Rows, "flatten and bindToGpuThreads") {
  map.bindToGpuThreads(map.flatten(ofMap), 1);
  CHECK("\n" + map.str() == R"(
for i_j in 0..24 (threadIdx.y):
  b[i_j / 6, i_j % 6] = a[i_j / 6, i_j % 6] * 2
)");
}

TEST_CASE_FIXTURE(Rows, "computeInline and reorder") {
  both.computeInline(b);
  both.reorder({ofSum[1], ofSum[0]});
  CHECK("\n" + both.str() == R"(
for i in 0..4:
  c[i] = 0
for j in 0..6:
  for i in 0..4:
    c[i] = c[i] + a[i, j] * 2
)");
}

TEST_CASE_FIXTURE(Rows, "fuseLoops and distributeLoop") {
  const te::ForHandle fused = both.fuseLoops({both.getLoopStmtsFor(b)[0], ofSum[0]});
  CHECK("\n" + both.str() == R"(
for i in 0..4:
  for j in 0..6:
    b[i, j] = a[i, j] * 2
  c[i] = 0
  for j in 0..6:
    c[i] = c[i] + b[i, j]
)");
  CHECK(both.distributeLoop(fused).size() == 3);
  CHECK(both.getAllLoops().size() == 5);
}

TEST_CASE_FIXTURE(Rows, "computeAt and cacheAccesses of a reduction") {
  both.computeAt(b, ofSum[0]);
  both.cacheAccesses(c, "total", ofSum[1]);
  CHECK("\n" + both.str() == R"(
for i in 0..4:
  allocate float32 b_part[1, 6]:
    for b_i in 0..1:
      for b_j in 0..6:
        b_part[b_i, b_j] = a[i + b_i, b_j] * 2
    c[i] = 0
    allocate float32 total[1]:
      for total_0 in 0..1:
        total[total_0] = c[i + total_0]
      for j in 0..6:
        total[0] = total[0] + b_part[0, j]
      for total_0 in 0..1:
        c[i + total_0] = total[total_0]
)");
}

TEST_CASE_FIXTURE(Rows, "computeAt refuses a loop that reads partial results") {
  const te::ForHandle fill = both.cacheAccesses(c, "total", ofSum[1]).fill[0];
  CHECK_ERROR(both.computeAt(c, fill), "reads the tensor before it is complete");
}

TEST_CASE_FIXTURE(Rows, "rfactor") {
  both.computeInline(b);
  const te::ForHandle lanes = both.splitWithTail(ofSum[1], 2).inner;
  both.rfactor(lanes);
  both.vectorize(lanes);
  CHECK("\n" + both.str() == R"(
for i in 0..4:
  c[i] = 0
  allocate float32 c_partial[2]:
    for j_inner in 0..2:
      c_partial[j_inner] = 0
    for j_outer in 0..3:
      for j_inner in 0..2 (vectorized):
        c_partial[j_inner] = c_partial[j_inner] + a[i, j_outer * 2 + j_inner] * 2
    for j_inner in 0..2:
      c[i] = c[i] + c_partial[j_inner]
)");
}

TEST_CASE_FIXTURE(Rows, "a primitive refuses loops of the wrong form") {
  const std::vector<te::ForHandle> ofB = both.getLoopStmtsFor(b);
  CHECK_ERROR(both.flatten({ofB[1], ofB[0]}), "flatten: expected each loop to be directly inside");
  CHECK_ERROR(both.fuseLoops({ofB[1], ofSum[1]}), "does not directly follow");
  CHECK_ERROR(both.tile(ofB[0], ofSum[1], 2, 2), "tile: expected loops that are nested");
  CHECK_ERROR(both.computeAt(b, ofB[0]), "b is computed inside that loop already");
  CHECK_ERROR(both.cacheAccesses(a, "copy", ofSum[0]), "does not use a");
  CHECK_ERROR(both.unroll(both.splitWithMask(ofB[0], 1000).inner), "more than 256 copies");
  both.vectorize(ofSum[0]);
  CHECK_ERROR(both.parallelize(ofSum[0]), "already vectorized");
  CHECK_ERROR(both.computeAt(b, ofSum[0]), "cannot be allocated inside the vectorized loop");
}

}  // namespace
}  // namespace frit::test
