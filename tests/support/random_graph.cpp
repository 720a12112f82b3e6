#include "support/random_graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "base/tensor.h"
#include "interp/interpreter.h"
#include "lower/lower_graph.h"

namespace frit::test {
namespace {

constexpr int64_t kGuardWord = 0x7b7b7b7b7b7b7b7b;
constexpr int64_t kGuardWords = 32;
/// Float32 holds every integer up to here, so sums below it are exact in any order.
constexpr double kExactLimit = 1 << 23;

/// What is known of a value: a bound on its size, and whether it is a whole number.
struct RandomValue {
  std::string name;
  Shape shape;
  DType dtype = DType::Float32;
  double bound = 1;
  bool exact = true;
};

class GraphGenerator {
 public:
  explicit GraphGenerator(uint64_t seed)
      : random_(seed), isLarge_(seed % 3 == 0), hasNan_(seed % 2 == 0), isEmpty_(seed % 11 == 5) {}

  RandomGraph run() {
    Shape shape = randomShape();
    if (isEmpty_) shape[below(shape.size())] = 0;
    for (int count = 1 + below(3); count > 0; --count) addInput(shape, inputs_.empty());
    for (int attempt = 0, ops = 4 + below(10); ops > 0 && attempt < 200; ++attempt) ops -= tryOp() ? 1 : 0;

    std::vector<RandomValue> results{values_.back()};
    for (int count = below(3); count > 0; --count) results.push_back(values_[below(values_.size())]);
    graph_.text = text(results);
    graph_.graph = parse(graph_.text);
    const Program program = lower(graph_.graph);
    for (const bool isSecond : {false, true}) {
      RandomCall& call = graph_.calls.emplace_back();
      for (const Tensor& input : inputs_)
        call.inputs.push_back(filled(input.sizes(), input.strides(), input.dtype(), isSecond && hasNan_));
      call.outputs = interpret(program, call.inputs);
      call.inputsAfter = call.inputs;
      for (size_t k = 0; k < program.writeBacks.size(); ++k)
        call.inputsAfter[program.writeBacks[k].input->argument] = call.outputs[results.size() + k];
      call.outputs.erase(call.outputs.begin() + std::ssize(results), call.outputs.end());
    }
    for (const RandomValue& result : results)
      graph_.tolerances.push_back({0.0, result.exact ? 0 : 2e-6 * result.bound});
    return std::move(graph_);
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % std::max<size_t>(limit, 1)); }

  template <class T>
  T oneOf(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  Shape randomShape() {
    if (isLarge_) {
      return oneOf<Shape>({{67, 131},
                           {1500, 3},
                           {3, 1500},
                           {9, 16, 40},
                           {2, 70001},
                           {2100, 66},
                           {40, 60, 2},
                           {5, 6, 12, 14},
                           {300, 20, 24}});
    }
    Shape shape(1 + below(4));
    for (int64_t& size : shape)
      size = oneOf<int64_t>({1, 2, 3, 4, 5, 6, 8, 12, 17, shape.size() < 3 ? 70 : 7});
    return shape;
  }

  DType randomDType() { return below(2) == 0 ? DType::Float32 : static_cast<DType>(below(10)); }

  void addInput(Shape shape, bool full) {
    for (int64_t& size : shape) size = full || below(4) > 0 ? size : 1;
    Shape order(shape.size());
    std::iota(order.rbegin(), order.rend(), 1);
    if (below(3) == 0) std::swap(order[below(order.size())], order[below(order.size())]);
    Shape padded = shape;
    if (below(4) == 0) padded[below(shape.size())] += 3;
    Shape strides = denseStrides(padded, order);
    const int64_t scale = oneOf({1, 1, 1, 1, 1, 1, 2, -1});
    for (int64_t& stride : strides) stride *= scale;

    const DType dtype = randomDType();
    inputs_.push_back(GuardedTensor(shape, strides, dtype).tensor());
    values_.push_back({fmt::format("%x{}", values_.size()), shape, dtype, 6});
    header_ += (header_.empty() ? "" : ", ") + values_.back().name + " : Tensor";
  }

  Tensor filled(const Shape& shape, const Shape& strides, DType dtype, bool withNan) {
    const Tensor dense = emptyHost(shape, dtype);
    for (int64_t k = 0; k < dense.numel(); ++k) {
      writeElement(
          dense.data(), dtype, k,
          convert(Scalar::ofInteger(below(7) - (dtype > DType::UInt8 ? 3 : 0)), DType::Int64, dtype));
    }
    for (int count = 0; withNan && isFloating(dtype) && dense.numel() > 0 && count < 2; ++count)
      writeElement(dense.data(), dtype, below(dense.numel()), Scalar::ofReal(NAN));
    const Tensor spread = GuardedTensor(shape, strides, dtype).tensor();
    copyElements(dense, spread);
    return spread;
  }

  /// A new input that is bound.
  std::string weight(const Shape& shape) {
    const std::string name = fmt::format("%w{}", weights_.size());
    weights_.emplace(name, filled(shape, contiguousStrides(shape), DType::Float32, false));
    header_ += ", " + name + " : Tensor";
    return name;
  }

  std::string node(const std::string& type, const std::string& call) {
    body_ += fmt::format("  %{} : {} = {}\n", ++names_, type, call);
    return fmt::format("%{}", names_);
  }

  std::string integer(int64_t value) { return node("int", fmt::format("prim::Constant[value={}]()", value)); }
  std::string flag(bool value) { return node("bool", fmt::format("prim::Constant[value={:d}]()", value)); }
  std::string list(const Shape& values) {
    return node("int[]", fmt::format("prim::Constant[value={}]()", str(values)));
  }

  std::string op(const std::string& name, const std::vector<std::string>& operands) {
    return node("Tensor", fmt::format("aten::{}({})", name, fmt::join(operands, ", ")));
  }

  std::string text(const std::vector<RandomValue>& results) const {
    std::string names;
    for (const RandomValue& result : results) names += (names.empty() ? "" : ", ") + result.name;
    return fmt::format("graph({}):\n{}  return ({})\n", header_, body_, names);
  }

  Graph parse(const std::string& source) const {
    Graph graph = Graph::parse(source);
    for (const auto& [name, tensor] : weights_) graph.bind(name, tensor);
    return graph;
  }

  Program lower(const Graph& graph) const {
    std::vector<Operand> operands;
    for (const Tensor& input : inputs_) {
      operands.emplace_back(
          inputStage(static_cast<int>(operands.size()), input.dtype(), input.sizes(), input.strides()));
    }
    return lowerGraph(irOf(graph), operands, Device::CPU);
  }

  /// The result of the graph that ends with `made`. Null if that is refused.
  StageRef resultOf(const RandomValue& made) {
    const Graph graph = parse(text({made}));
    try {
      return lower(graph).outputs[0];
    } catch (const Error& error) {
      graph_.refusals.emplace_back(graph, error.what());
      return {};
    }
  }

  /// Proposes an op, and keeps it if it lowers and its result can still be judged.
  bool tryOp() {
    const size_t length = body_.size();
    const RandomValue a = values_[values_.size() - 1 - below(std::min<size_t>(values_.size(), 3))];
    const RandomValue b = values_[below(values_.size())];
    const int kind = below(23);
    RandomValue made = kind < 6    ? elementwise(a, b)
                       : kind < 12 ? rearrange(a, b)
                       : kind < 16 ? reduction(a)
                       : kind < 18 ? indexed(a, b)
                       : kind < 21 ? weighted(a)
                                   : write(a, b);
    const StageRef result = made.name.empty() || made.bound > kExactLimit ? StageRef() : resultOf(made);
    if (!result || (!made.exact && result.dtype() < DType::Float32) || result.numel() > 300'000) {
      body_.resize(length);
      return false;
    }
    made.shape = result.shape();
    made.dtype = result.dtype();
    // Narrow integers wrap, and a write may reach any alias.
    if (made.dtype == DType::UInt8) made.bound = std::max(made.bound, 255.0);
    for (RandomValue& value : values_)
      value.bound = kind < 21 ? value.bound : std::max(value.bound, made.bound);
    values_.push_back(made);
    return true;
  }

  RandomValue elementwise(const RandomValue& a, const RandomValue& b) {
    const bool exact = a.exact && b.exact;
    const auto made = [&](std::string name, double bound) {
      return RandomValue{.name = std::move(name), .bound = bound, .exact = exact};
    };
    switch (below(exact ? 9 : 3)) {
      case 0: return made(op(oneOf({"add", "sub"}), {a.name, b.name}), a.bound + b.bound);
      case 1: return made(op("mul", {a.name, b.name}), a.bound * b.bound);
      case 2: return made(op(oneOf({"maximum", "minimum"}), {a.name, b.name}), std::max(a.bound, b.bound));
      case 3:
        return made(
            op("where", {op(oneOf({"lt", "ge", "ne"}), {a.name, b.name}), a.name, op("neg", {b.name})}),
            a.bound + b.bound + 255);
      case 4: return made(op(oneOf({"eq", "le", "logical_xor"}), {a.name, b.name}), 1);
      case 5:
        return made(op("to", {op("clamp", {a.name, integer(0), integer(99)}),
                              integer(scalarTypeCode(randomDType()))}),
                    99);
      case 6:
        return made(op(oneOf({"remainder", "floor_divide"}),
                       {a.name, op("add", {op("gt", {b.name, integer(0)}), integer(2)})}),
                    a.bound + 3);
      case 7:
        return made(op("add", {a.name, op("arange", {integer(a.shape.empty() ? 1 : a.shape.back())})}),
                    a.bound + 1e5);
      default: return {.name = op(oneOf({"tanh", "sigmoid", "erf", "cos"}), {a.name}), .exact = false};
    }
  }

  std::string view(const RandomValue& a) {
    if (a.shape.empty()) return op("unsqueeze", {a.name, integer(0)});
    const int dim = below(a.shape.size());
    const int64_t size = a.shape[dim];
    switch (below(6)) {
      case 0: return op("transpose", {a.name, integer(dim), integer(below(a.shape.size()))});
      case 1:
        return op("slice", {a.name, integer(dim), integer(below(size / 2 + 1)), integer(size - below(2)),
                            integer(oneOf({1, 1, 2, 3}))});
      case 2: return op("select", {a.name, integer(dim), integer(below(size))});
      case 3: return op("unsqueeze", {a.name, integer(dim + below(2))});
      case 4:
        return op("reshape",
                  {a.name, list(oneOf<Shape>({{-1}, {-1, size}, {size, -1}, {2, -1, 2}, {-1, 3}}))});
      default: return op("narrow", {a.name, integer(dim), integer(size / 2 * below(2)), integer(size / 2)});
    }
  }

  RandomValue rearrange(const RandomValue& a, const RandomValue& b) {
    RandomValue made = a;
    const int dim = below(a.shape.size());
    const int kind = below(10);
    if (kind < 5) made.name = view(a);
    if (kind == 5)
      made.name = below(2) == 0 ? op("flip", {a.name, list({dim})})
                                : op("roll", {a.name, list({below(9) - 4}), list({dim})});
    if (kind == 6)
      made.name = op("constant_pad_nd",
                     {a.name, list({below(4), below(4) - 1, below(2), below(2)}), integer(below(2))});
    if (kind == 7) made.name = op("repeat", {a.name, list(Shape(a.shape.size() + below(2), 2))});
    if (kind < 8) return made;
    std::vector<std::string> pieces(oneOf({2, 2, 3, 9}), a.name);
    pieces[below(pieces.size())] = b.name;
    const std::string all = node("Tensor[]", fmt::format("prim::ListConstruct({})", fmt::join(pieces, ", ")));
    return {.name = op(kind == 8 ? "cat" : "stack", {all, integer(dim)}),
            .bound = std::max(a.bound, b.bound),
            .exact = a.exact && b.exact};
  }

  RandomValue reduction(const RandomValue& a) {
    if (a.shape.empty()) return {};
    const int dim = below(a.shape.size());
    Shape dims;
    double count = 1;
    for (int other = 0; other < static_cast<int>(a.shape.size()); ++other) {
      if (other != dim && below(3) > 0) continue;
      dims.push_back(other);
      count *= static_cast<double>(a.shape[other]);
    }
    const std::string keep = flag(below(3) > 0);
    switch (below(a.exact ? 7 : 3)) {
      case 0:
      case 1:
        return {.name = op("sum", {a.name, list(dims), keep}), .bound = a.bound * count, .exact = a.exact};
      case 2:
        return {.name = op(oneOf({"amax", "amin"}), {a.name, list(dims), keep}),
                .bound = a.bound,
                .exact = a.exact};
      case 3:
        return {.name = op(oneOf({"argmax", "any", "all"}), {a.name, integer(dim), keep}), .bound = count};
      case 4: return {.name = op("cumsum", {a.name, integer(dim)}), .bound = a.bound * count};
      case 5: return {.name = op("softmax", {a.name, integer(dim)}), .exact = false};
      default:
        return {.name = op("sub", {a.name, op("sum", {a.name, list(dims), flag(true)})}),
                .bound = a.bound * (count + 1)};
    }
  }

  RandomValue indexed(const RandomValue& a, const RandomValue& b) {
    if (a.shape.empty() || !a.exact || !b.exact) return {};
    const int dim = below(a.shape.size());
    const auto indexFrom = [&](const std::string& source) {
      return op("remainder",
                {op("to", {source, integer(scalarTypeCode(DType::Int64))}), integer(a.shape[dim])});
    };
    const auto size = static_cast<double>(a.shape[dim]);
    switch (below(5)) {
      case 0: return {.name = op("gather", {a.name, integer(dim), indexFrom(b.name)}), .bound = a.bound};
      case 1:
        return {.name = op("index_select", {a.name, integer(dim),
                                            indexFrom(op("arange", {integer(5), integer(60), integer(7)}))}),
                .bound = a.bound};
      case 2:
        return {.name = op("scatter_add", {a.name, integer(dim), indexFrom(b.name), a.name}),
                .bound = a.bound * (size + 1)};
      case 3:
        return {.name = op("scatter",
                           {a.name, integer(dim), indexFrom(b.name), op("flip", {a.name, list({dim})})}),
                .bound = a.bound};
      default:
        if (numel(a.shape) > 5000) return {};
        return {.name = op("matmul", {a.name, op("transpose", {b.name, integer(-1), integer(-2)})}),
                .bound = a.bound * b.bound * static_cast<double>(a.shape.back())};
    }
  }

  /// A product or a convolution with a bound weight.
  RandomValue weighted(const RandomValue& a) {
    if (a.shape.empty() || !a.exact || numel(a.shape) > 15'000) return {};
    const std::string x = op("to", {a.name, integer(scalarTypeCode(DType::Float32))});
    const int64_t filters = oneOf<int64_t>({1, 3, 8, 17, 24});
    if (a.shape.size() < 3 || below(4) == 0) {
      return {.name = op("linear", {x, weight({filters, a.shape.back()})}),
              .bound = a.bound * 3 * static_cast<double>(a.shape.back())};
    }
    const int64_t channels = a.shape.end()[-3], taps = oneOf<int64_t>({1, 2, 3, 3});
    const int64_t groups = below(3) == 0 ? std::max<int64_t>(channels, 1) : 1;
    const std::string filter = weight({groups > 1 ? groups : filters, channels / groups, taps, taps});
    // Winograd's sums are quarters, and up to nine times as large as the results.
    return {.name = op("conv2d", {x, filter, node("NoneType", "prim::Constant()"), integer(oneOf({1, 1, 2})),
                                  integer(below(2)), integer(1), integer(groups)}),
            .bound =
                a.bound * 3 * 36 * static_cast<double>(channels * taps * taps) / static_cast<double>(groups)};
  }

  RandomValue write(const RandomValue& a, const RandomValue& b) {
    if (!a.exact || !b.exact) return {};
    const std::string target = below(3) == 0 ? a.name : view(a);
    const std::string source = below(3) == 0   ? integer(2)
                               : below(2) == 0 ? b.name
                                               : op("flip", {target, list({-1})});
    op(oneOf({"add_", "sub_", "mul_"}), {target, source});
    return {.name = op("alias", {a.name}), .bound = (a.bound + 2) * (std::max(a.bound, b.bound) + 2)};
  }

  std::mt19937_64 random_;
  bool isLarge_;
  bool hasNan_;
  bool isEmpty_;
  std::vector<Tensor> inputs_;  ///< Their elements are unused.
  std::map<std::string, Tensor> weights_;
  RandomGraph graph_;
  std::vector<RandomValue> values_;
  std::string header_;
  std::string body_;
  int names_ = 0;
};

Tensor placeInBlock(std::shared_ptr<std::vector<int64_t>>& block, const Shape& sizes, const Shape& strides,
                    DType dtype) {
  const ByteSpan span = byteSpan(sizes, strides, dtype);
  block = std::make_shared<std::vector<int64_t>>(2 * kGuardWords + ceilDivide(span.end - span.begin, 8),
                                                 kGuardWord);
  return Tensor::wrap(reinterpret_cast<char*>(block->data() + kGuardWords) - span.begin, sizes, strides,
                      dtype, {}, block);
}

}  // namespace

GuardedTensor::GuardedTensor(const Shape& sizes, const Shape& strides, DType dtype)
    : tensor_(placeInBlock(block_, sizes, strides, dtype)) {}

GuardedTensor GuardedTensor::copyOf(const Tensor& source) {
  GuardedTensor copy(source.sizes(), source.strides(), source.dtype());
  copyElements(source, copy.tensor_);
  return copy;
}

bool GuardedTensor::intact() const { return *copyOf(tensor_).block_ == *block_; }

RandomGraph randomGraph(uint64_t seed) { return GraphGenerator(seed).run(); }

}  // namespace frit::test
