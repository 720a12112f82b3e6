// Continues a prompt with the likeliest tokens, with no Python. export_decoder.py writes the model's folder.
#include <frit/frit.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

namespace {

/// The model sees its cache grow in steps of so many positions, so Frit plans only once for each step.
constexpr int64_t kCacheStep = 128;

int64_t wholeSteps(int64_t length) { return (length + kCacheStep - 1) / kCacheStep * kCacheStep; }

class Decoder {
 public:
  Decoder(const std::string& folder, frit::Precision precision, int64_t length)
      : graph_(frit::Graph::load(folder)), capacity_(wholeSteps(length)) {
    graph_.setPrecision(precision);
    const frit::Tensor sizes = frit::loadNpy(folder + "/cache.npy");
    if (sizes.numel() != 3) throw frit::Error("cache.npy must hold three sizes");
    heads_ = sizes.data<int64_t>()[1];
    width_ = sizes.data<int64_t>()[2];
    cache_.resize(sizes.data<int64_t>()[0], std::vector<float>(heads_ * capacity_ * width_));
  }

  /// Appends tokens to the text, and returns the likeliest next one.
  int64_t feed(std::vector<int64_t> tokens) {
    const int64_t count = std::ssize(tokens);
    std::vector<int64_t> positions(count);
    std::iota(positions.begin(), positions.end(), length_);
    length_ += count;
    std::vector<frit::Tensor> inputs{frit::Tensor::wrap(tokens.data(), {count}, {1}, frit::DType::Int64),
                                     frit::Tensor::wrap(positions.data(), {count}, {1}, frit::DType::Int64)};
    for (std::vector<float>& part : cache_) {
      inputs.push_back(frit::Tensor::wrap(part.data(), {1, heads_, wholeSteps(length_), width_},
                                          {0, capacity_ * width_, width_, 1}, frit::DType::Float32));
    }
    if (!fusion_) fusion_ = frit::getOrCompile(graph_, inputs);
    const frit::Tensor logits = fusion_->run(inputs)[0];
    return std::max_element(logits.data<float>(), logits.data<float>() + logits.numel()) -
           logits.data<float>();
  }

 private:
  frit::Graph graph_;
  std::shared_ptr<frit::CompiledFusion> fusion_;
  int64_t capacity_, heads_ = 0, width_ = 0, length_ = 0;
  std::vector<std::vector<float>> cache_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::map<std::string, frit::Precision> precisions{{"exact", frit::Precision::Exact},
                                                          {"bf16", frit::Precision::Bf16},
                                                          {"int8", frit::Precision::Int8},
                                                          {"int4", frit::Precision::Int4}};
  if (words.size() < 5 || !precisions.contains(words[2]) || std::stoll(words[3]) < 1) {
    std::cerr << "usage: generate FOLDER exact|bf16|int8|int4 COUNT TOKEN...\n";
    return 2;
  }
  const int64_t count = std::stoll(words[3]);
  std::vector<int64_t> tokens;
  for (size_t word = 4; word < words.size(); ++word) tokens.push_back(std::stoll(words[word]));

  Decoder decoder(words[1], precisions.at(words[2]), std::ssize(tokens) + count);
  std::vector<std::chrono::duration<double>> times;
  while (std::ssize(times) < count) {
    const auto start = std::chrono::steady_clock::now();
    tokens = {decoder.feed(tokens)};
    times.emplace_back(std::chrono::steady_clock::now() - start);
    std::cout << tokens[0] << (std::ssize(times) < count ? ' ' : '\n') << std::flush;
  }
  std::ranges::sort(times);
  std::cerr << "median: " << 1 / times[count / 2].count() << " tokens a second\n";
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
