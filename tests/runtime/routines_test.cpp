// Routines against their plain twins, at sizes that reach each of their methods and several threads.
#include <doctest/doctest.h>
#include <omp.h>

#include <random>

#include "base/dtype.h"
#include "support/fixtures.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

/// Whole numbers from -range to range, so that a small range makes ties.
Tensor scattered(const std::vector<int64_t>& sizes, DType dtype, int64_t range) {
  const Tensor tensor = Tensor::empty(sizes, dtype);
  std::mt19937_64 engine(tensor.numel());
  for (int64_t k = 0; k < tensor.numel(); ++k) {
    const int64_t value = static_cast<int64_t>(engine() % (2 * range + 1)) - range;
    writeElement(tensor.data(), dtype, k, convert(Scalar::ofInteger(value), DType::Int64, dtype));
  }
  return tensor;
}

/// `lines` end in a return, and may use the constants here.
void checkTwin(const std::string& lines, const Tensor& x, int64_t k = 0,
               const Tolerance& tolerance = {0.0, 0.0}) {
  const Graph graph = Graph::parse(R"(graph(%x : Tensor, %k : int):
    %true : bool = prim::Constant[value=1]()
    %zero : int = prim::Constant[value=0]()
    %one : int = prim::Constant[value=1]()
    %limit : float = prim::Constant[value=0.2]()
    )" + lines);
  INFO(lines, " of ", x.numel(), " ", std::string(name(x.dtype())), " with k = ", k);
  const std::vector<Tensor> expected = interpreting().getOrCompile(graph, {x, k})->run({x, k});
  const int usual = omp_get_max_threads();
  std::vector<Tensor> results;
  for (const int threads : {1, 3}) {
    omp_set_num_threads(threads);
    results.push_back(getOrCompile(graph, {x, k})->run({x, k})[0]);
  }
  omp_set_num_threads(usual);
  CHECK(difference(results[0], expected[0], tolerance) == "");
  CHECK(difference(results[0], results[1], {0.0, 0.0}) == "");
}

}  // namespace

TEST_CASE("sorts and top-k agree with their twin, ties included") {
  const std::string top = "%v : Tensor, %i : Tensor = aten::topk(%x, %k, %one)\nreturn (%i)";
  for (const DType dtype : {DType::Int32, DType::Int64, DType::Float32, DType::Float64}) {
    for (const int64_t range : {3, 1 << 30}) {
      for (const int64_t length : {1, 17, 64, 256, 257, 1500}) {
        const Tensor x = scattered({3, length}, dtype, range);
        for (const int64_t k : {int64_t{1}, length / 9, length}) checkTwin(top, x, k);
      }
    }
  }
  checkTwin(top, scattered({9, 2000}, DType::Float32, 1000), 2);
  checkTwin("%i : Tensor = aten::argsort(%x, %one)\nreturn (%i)",
            scattered({3, 300, 20}, DType::Float32, 99));
}

TEST_CASE("nonzero agrees with its twin across blocks") {
  const std::string nonzero = "%i : Tensor = aten::nonzero(%x)\nreturn (%i)";
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{4096}, {20001}, {3, 5000}, {70, 11, 13}})
    checkTwin(nonzero, scattered(sizes, DType::Int8, 1));
  checkTwin(nonzero, viewOf(scattered({9000}, DType::Bool, 1), {4500}, {2}));
}

TEST_CASE("non-maximum suppression agrees with its twin") {
  const std::string suppress = R"(%corner : Tensor, %size : Tensor = prim::ConstantChunk[chunks=2, dim=1](%x)
    %extent : Tensor = aten::abs(%size)
    %far : Tensor = aten::add(%corner, %extent)
    %corners : Tensor[] = prim::ListConstruct(%corner, %far)
    %boxes : Tensor = aten::cat(%corners, %one)
    %scores : Tensor = aten::select(%size, %one, %zero)
    %kept : Tensor = torchvision::nms(%boxes, %scores, %limit)
    return (%kept))";
  for (const DType dtype : {DType::Float32, DType::Float64})
    checkTwin(suppress, scattered({500, 4}, dtype, 12));
}

TEST_CASE("Fourier transforms agree with their twin") {
  const std::string transform = "%y : Tensor = frit::fft_r2c(%x, %one, %one, %true)\nreturn (%y)";
  for (const std::vector<int64_t>& sizes :
       {std::vector<int64_t>{1, 2048}, {50, 400}, {2, 97 * 6}, {17, 211}}) {
    checkTwin(transform, scattered(sizes, DType::Float32, 1), 0, {0.0, 1e-5});
    checkTwin(transform, scattered(sizes, DType::Float64, 1), 0, {0.0, 1e-13});
  }
}

}  // namespace frit::test
