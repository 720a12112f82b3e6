// aten::einsum: a generic lowering to other ops, and the override that contracts operands pair by pair.
#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "ops/common/composing.h"
#include "ops/families.h"

namespace frit {
namespace {

/// A letter's label is its code. The dimensions that an ellipsis covers are numbered from the right.
using Labels = std::vector<int>;
constexpr int kFirstEllipsisLabel = 'z' + 1;
constexpr int kLabelCount = kFirstEllipsisLabel + kMaxRank;
/// Stands for "..." until the number of its dimensions is known.
constexpr int kEllipsis = 0;

bool hasLabel(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

/// Reads the subscripts from `position` up to a comma, an arrow or the end.
Labels readSubscripts(std::string_view text, size_t& position) {
  Labels labels;
  for (; position < text.size() && text[position] != ',' && !text.substr(position).starts_with("->");
       ++position) {
    const char letter = text[position];
    if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else if (text.substr(position).starts_with("...")) {
      if (hasLabel(labels, kEllipsis)) fail("a second ellipsis at position {} of \"{}\"", position, text);
      labels.push_back(kEllipsis);
      position += 2;
    } else if (letter != ' ') {
      fail("expected a letter or \"...\" at position {} of \"{}\"", position, text);
    }
  }
  return labels;
}

void expandEllipsis(Labels& labels, int64_t dimensions) {
  auto place = std::ranges::find(labels, kEllipsis);
  if (place == labels.end()) return;
  place = labels.erase(place);
  for (int dim = 0; dim < dimensions; ++dim) place = labels.insert(place, kFirstEllipsisLabel + dim);
}

/// A tensor with a label for each dimension.
struct Factor {
  StageRef tensor;
  Labels labels;
};

/// An equation, checked against its operands.
struct Einsum {
  explicit Einsum(const Call& call) : text(call[0].string()) {
    size_t position = 0;
    const Operand::List& operands = call[1].list();
    for (;; ++position) {
      if (factors.size() == operands.size()) {
        fail("no operand for the subscripts at position {} of \"{}\"", position, text);
      }
      const size_t start = position;
      addFactor({plainTensor(operands[factors.size()]), readSubscripts(text, position)}, start);
      if (position == text.size() || text[position] != ',') break;
    }
    if (factors.size() != operands.size()) {
      fail("\"{}\" has subscripts for {} operands, not {}", text, factors.size(), operands.size());
    }
    if (position == text.size()) {
      inferOutput();
    } else {
      readOutput(position + 2);
    }
    expandEllipsis(output, ellipsisRank);
  }

  void addFactor(Factor factor, size_t position) {
    const bool ellipsis = hasLabel(factor.labels, kEllipsis);
    const int64_t unnamed = factor.tensor.rank() - std::ssize(factor.labels) + (ellipsis ? 1 : 0);
    if (ellipsis ? unnamed < 0 : unnamed != 0) {
      fail("the subscripts at position {} of \"{}\" do not fit shape {}", position, text,
           str(factor.tensor.shape()));
    }
    expandEllipsis(factor.labels, unnamed);
    ellipsisRank = std::max(ellipsisRank, unnamed);
    for (int64_t dim = 0; dim < factor.tensor.rank(); ++dim) {
      const int label = factor.labels[dim];
      const int64_t size = factor.tensor.size(dim);
      // Operands broadcast against each other, but a label that one of them repeats does not.
      const int64_t first = std::ranges::find(factor.labels, label) - factor.labels.begin();
      if (size != factor.tensor.size(first) || (size != 1 && sizes[label] != 1 && size != sizes[label])) {
        fail("dimension {} of shape {} does not match the others of its subscript, at position {} of \"{}\"",
             dim, str(factor.tensor.shape()), position, text);
      }
      if (size != 1) sizes[label] = size;
      ++uses[label];
    }
    factors.push_back(std::move(factor));
  }

  void inferOutput() {
    output = {kEllipsis};
    for (int label = 'A'; label <= 'z'; ++label) {
      if (uses[label] == 1) output.push_back(label);
    }
  }

  void readOutput(size_t position) {
    const size_t start = position;
    output = readSubscripts(text, position);
    if (position != text.size()) fail("expected the end at position {} of \"{}\"", position, text);
    for (const int label : output) {
      if (label == kEllipsis || (uses[label] > 0 && std::ranges::count(output, label) == 1)) continue;
      const auto letter = static_cast<char>(label);
      fail("the output subscript '{}' at position {} of \"{}\" is {}", letter, text.find(letter, start), text,
           uses[label] > 0 ? "repeated" : "in no operand");
    }
  }

  Shape shapeOf(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes[label]);
    return shape;
  }

  /// The labels that are summed over.
  Labels summed() const {
    Labels labels;
    for (int label = 0; label < kLabelCount; ++label) {
      if (uses[label] > 0 && !hasLabel(output, label)) labels.push_back(label);
    }
    return labels;
  }

  std::string_view text;
  std::vector<Factor> factors;
  Labels output;
  Shape sizes = Shape(kLabelCount, 1);  ///< By label.
  Shape uses = Shape(kLabelCount, 0);   ///< By label.
  int64_t ellipsisRank = 0;
};

/// The element of a factor where the labels `labels` have the values `at`.
Expr loadFactor(const Factor& factor, const Labels& labels, const Indices& at) {
  Indices position;
  for (int64_t dim = 0; dim < factor.tensor.rank(); ++dim) {
    const bool broadcast = factor.tensor.size(dim) == 1;
    position.push_back(broadcast ? 0 : at[std::ranges::find(labels, factor.labels[dim]) - labels.begin()]);
  }
  return factor.tensor.load(std::move(position));
}

/// Gives every operand all the labels, multiplies them, and sums. It costs the product of all the sizes.
Operand einsumByParts(const Call& call) {
  const Einsum einsum(call);
  const Labels labels = append(einsum.output, einsum.summed());
  DType dtype = DType::Bool;
  for (const Factor& factor : einsum.factors) dtype = promoteTypes(dtype, factor.tensor.dtype());
  if (!einsum.summed().empty() && !isFloating(dtype)) {
    // PyTorch sums one operand as aten::sum does, and several as aten::bmm does.
    if (einsum.factors.size() == 1) dtype = DType::Int64;
    if (dtype == DType::Bool) fail("cannot contract bool tensors");
  }
  Operand product;
  for (const Factor& factor : einsum.factors) {
    const StageRef aligned = compute(einsum.shapeOf(labels), [&](const Indices& at) {
      return cast(loadFactor(factor, labels, at), computeType(dtype));
    });
    product = product.isNone() ? aligned : call.op("aten::mul", {product, aligned});
  }
  const Shape dims = countFrom(std::ssize(einsum.output), std::ssize(labels));
  return castElements((dims.empty() ? product : call.op("aten::sum", {product, dims})).tensor(), dtype);
}

/// Contracts the cheapest pair of factors until one is left.
class PairwiseContraction {
 public:
  PairwiseContraction(const Einsum& einsum, DType wide)
      : einsum_(einsum), wide_(wide), factors_(einsum.factors) {}

  StageRef run() {
    for (size_t factor = 0; factor < factors_.size(); ++factor) sumOwnLabels(factor);
    while (factors_.size() > 1) {
      const auto [left, right] = cheapestPair();
      factors_[left] = multiply(left, right);
      factors_.erase(factors_.begin() + static_cast<ptrdiff_t>(right));
    }
    return factors_[0].tensor;
  }

 private:
  /// The labels of two factors: those that something else still needs, and the rest.
  struct Step {
    Labels kept;
    Labels summed;
  };

  /// The labels along which a factor varies, which leaves out those that it broadcasts.
  static Labels varying(const Factor& factor) {
    Labels labels;
    for (int64_t dim = 0; dim < factor.tensor.rank(); ++dim) {
      if (factor.tensor.size(dim) != 1) labels.push_back(factor.labels[dim]);
    }
    return labels;
  }

  Step stepFor(size_t left, size_t right) const {
    Labels needed = einsum_.output;
    for (size_t other = 0; other < factors_.size(); ++other) {
      if (other != left && other != right) needed = append(std::move(needed), varying(factors_[other]));
    }
    Step step;
    for (const int label : append(varying(factors_[left]), varying(factors_[right]))) {
      Labels& labels = hasLabel(needed, label) ? step.kept : step.summed;
      if (!hasLabel(labels, label)) labels.push_back(label);
    }
    return step;
  }

  double volume(const Labels& labels) const {
    const Shape shape = einsum_.shapeOf(labels);
    return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
  }

  std::pair<size_t, size_t> cheapestPair() const {
    // The search is quadratic for each step, so a long list is worked through from its front.
    constexpr size_t kMaxCandidates = 8;
    std::pair<size_t, size_t> best = {0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t right = 1; right < std::min(factors_.size(), kMaxCandidates); ++right) {
      for (size_t left = 0; left < right; ++left) {
        const Step step = stepFor(left, right);
        const double cost = volume(step.kept) * (volume(step.summed) + 1);  // Products, and stores.
        if (cost < least) best = {left, right};
        least = std::min(least, cost);
      }
    }
    return best;
  }

  static ReduceBody reader(const Factor& factor, const Step& step) {
    return [&factor, labels = append(step.kept, step.summed)](const Indices& at, const Indices& inner) {
      return loadFactor(factor, labels, append(at, inner));
    };
  }

  void sumOwnLabels(size_t factor) {
    const Step step = stepFor(factor, factor);
    if (step.summed.empty()) return;
    factors_[factor] = {reduce(einsum_.shapeOf(step.kept), einsum_.shapeOf(step.summed), Op::Add, wide_,
                               reader(factors_[factor], step)),
                        step.kept};
  }

  Factor multiply(size_t left, size_t right) const {
    Step step = stepFor(left, right);
    if (factors_.size() == 2) step.kept = einsum_.output;
    return {contract(einsum_.shapeOf(step.kept), einsum_.shapeOf(step.summed), wide_,
                     reader(factors_[left], step), reader(factors_[right], step)),
            step.kept};
  }

  const Einsum& einsum_;
  DType wide_;
  std::vector<Factor> factors_;
};

/// Declines what is no contraction: one operand, a product with no sum, and mixed or boolean dtypes.
Operand einsumByContraction(const Call& call) {
  const Einsum einsum(call);
  const DType dtype = einsum.factors[0].tensor.dtype();
  const auto differs = [&](const Factor& factor) { return factor.tensor.dtype() != dtype; };
  if (einsum.factors.size() == 1 || einsum.summed().empty() || dtype == DType::Bool ||
      std::ranges::any_of(einsum.factors, differs)) {
    return {};
  }
  return castElements(PairwiseContraction(einsum, computeType(dtype)).run(), dtype);
}

}  // namespace

void registerEinsum(Registrar& ops) {
  ops.add("aten::einsum(str equation, Tensor[] tensors, int[]? path=None)", OpClass::Contraction,
          einsumByParts);
  for (const Device::Kind device : {Device::CPU, Device::CUDA}) {
    ops.addOverride("aten::einsum", device, einsumByContraction);
  }
}

}  // namespace frit
