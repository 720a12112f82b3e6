// The importer from C++, on the small models that seed the fuzzer. tests/python/test_onnx*.py check the ops.
#include "onnx/model.h"

#include <doctest/doctest.h>
#include <frit/frit.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/tensor.h"
#include "support/errors.h"

namespace frit::test {
namespace {

const std::string kSeeds = FRIT_SOURCE_DIR "/tests/fuzz/onnx/";

Tensor bytesOf(std::string_view text) {
  Tensor bytes = emptyHost({std::ssize(text)}, DType::UInt8);
  std::ranges::copy(text, static_cast<char*>(bytes.data()));
  return bytes;
}

std::string contentsOf(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// A field of a protobuf message that holds bytes or another message.
std::string field(int number, const std::string& contents) {
  std::string text(1, static_cast<char>(number << 3 | 2));
  size_t size = contents.size();
  for (; size >= 128; size >>= 7) text += static_cast<char>(size | 128);
  return text + static_cast<char>(size) + contents;
}

// affine.onnx is relu(x @ [[1, 2], [3, 4], [5, 6]] + [0.5, -100]).
TEST_CASE("a .onnx file loads with its weights bound, and runs at any size") {
  const Graph graph = Graph::load(kSeeds + "affine.onnx");
  for (const int64_t rows : {1, 5}) {
    const Tensor x = Tensor::empty({rows, 3}, DType::Float32);
    std::fill_n(x.data<float>(), x.numel(), 2);
    const Tensor y = getOrCompile(graph, {x})->run({x}).at(0);
    REQUIRE(y.sizes() == Shape{rows, 2});
    CHECK(y.data<float>()[y.numel() - 2] == 18.5);
    CHECK(y.data<float>()[y.numel() - 1] == 0);
  }
}

TEST_CASE("a model lists its inputs and outputs") {
  CHECK(onnx::Model(kSeeds + "affine.onnx").describe() ==
        "input  \"x\": float32[batch, 3]\noutput \"y\": float32[batch, 2]\n");
}

TEST_CASE("an imported graph prints as text that parses back") {
  for (const auto& seed : std::filesystem::directory_iterator(kSeeds)) {
    const std::string text = Graph::load(seed.path()).str();
    CHECK(Graph::parse(text).str() == text);
  }
}

TEST_CASE("a model that is cut short anywhere is refused") {
  const std::string text = contentsOf(kSeeds + "affine.onnx");
  for (size_t size = 0; size < text.size(); ++size) {
    CHECK(messageOf([&] {
            onnx::Model(bytesOf(text.substr(0, size))).graph();
          }).ends_with("not an ONNX model"));
  }
}

TEST_CASE("a model with any one byte changed is planned or refused") {
  for (const auto& seed : std::filesystem::directory_iterator(kSeeds)) {
    const std::string text = contentsOf(seed.path());
    int refused = 0;
    for (size_t position = 0; position < text.size(); ++position) {
      std::string changed = text;
      changed[position] = static_cast<char>(changed[position] ^ (1 << position % 8));
      refused +=
          messageOf([&] { inferOutputs(onnx::Model(bytesOf(changed)).graph()); }) != "no error" ? 1 : 0;
    }
    CHECK(refused > 0);
  }
}

TEST_CASE("graphs that are nested too deep are refused before the stack is at risk") {
  std::string graph;
  for (int depth = 0; depth < 2000; ++depth) graph = field(1, field(4, "If") + field(5, field(6, graph)));
  CHECK(messageOf([&] { onnx::Model(bytesOf(field(7, graph))); }) ==
        "the model: graphs or types are nested more than 64 deep");
}

}  // namespace
}  // namespace frit::test
