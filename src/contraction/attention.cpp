#include "contraction/attention.h"

#include <algorithm>
#include <numeric>

namespace frit {
namespace {

/// With fewer queries the scores are small, and all the time goes into reading keys and values.
constexpr int64_t kMinQueries = 8;
/// Every band reads all keys and values. If these are wider together, as are the weights on both sides of a
/// layer norm, that pays only where the scores would be far larger than they.
constexpr int64_t kMaxHeadWidths = 512;

/// The loads or the stores of a kernel.
std::vector<const Form*> accesses(const FusedKernel& kernel, Op op) {
  std::vector<const Form*> forms;
  for (const Instruction& instruction : kernel.code) {
    if (instruction.op == op) forms.push_back(&kernel.forms[instruction.slot]);
  }
  return forms;
}

/// The stores of `writer` to buffers that `other` touches.
std::vector<const Form*> storesMet(const FusedKernel& writer, const FusedKernel& other) {
  std::vector<const Form*> stores = accesses(writer, Op::Store);
  std::erase_if(stores, [&](const Form* store) {
    return std::ranges::count(other.forms, store->buffer, &Form::buffer) == 0;
  });
  return stores;
}

bool conflict(const FusedKernel& a, const FusedKernel& b) {
  return !storesMet(a, b).empty() || !storesMet(b, a).empty();
}

/// Whether each access of a kernel to `buffer` visits it in order, when the axes count in this order.
bool visitsInOrder(const FusedKernel& kernel, int buffer, const AxisList& axes) {
  Shape strides(kernel.extents.size());
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= kernel.extents[*axis];
  }
  return std::ranges::all_of(kernel.code, [&](const Instruction& access) {
    if (!access.isAccess() || kernel.forms[access.slot].buffer != buffer) return true;
    const Form& form = kernel.forms[access.slot];
    return access.operands[0] < 0 && access.operands[1] < 0 && form.offset == 0 && form.strides == strides;
  });
}

/// Puts the batch and the left factor's axes in the order in which `matrix` has its rows, and returns them
/// with `keys` after them. An axis along which one factor is broadcast may have to join the batch.
AxisList orderRows(Product& product, const Form& matrix, int keys) {
  AxisList& queries = product.factors[0].axes;
  AxisList order;
  for (int axis = 0; axis < static_cast<int>(product.extents.size()); ++axis) {
    if (axis != keys && matrix.strides[axis] != 0) order.push_back(axis);
  }
  std::ranges::sort(order, std::greater{}, [&](int axis) { return matrix.strides[axis]; });
  auto first = order.end();
  while (first != order.begin() && std::ranges::count(queries, first[-1]) > 0) --first;
  product.batch.assign(order.begin(), first);
  queries.assign(first, order.end());
  order.push_back(keys);
  return order;
}

class Linker {
 public:
  Linker(Schedule& schedule, const std::vector<Result>& results, bool fewQueries)
      : buffers_(schedule.buffers),
        kernels_(schedule.kernels),
        users_(buffers_.size()),
        fewQueries_(fewQueries) {
    for (const FusedKernel& kernel : kernels_) {
      std::vector<int> used;
      for (const Form& form : kernel.forms) {
        if (form.buffer < 0 || std::ranges::count(used, form.buffer) > 0) continue;
        used.push_back(form.buffer);
        ++users_[form.buffer];
      }
    }
    for (const Result& result : results) {
      if (!result.overlaps.empty()) overlapping_.push_back(result.argument);
      overlapping_.insert(overlapping_.end(), result.overlaps.begin(), result.overlaps.end());
    }
  }

  void run() {
    for (Position first = kernels_.begin(); first != kernels_.end();) {
      if (!link(first)) ++first;
    }
  }

 private:
  using Position = std::vector<FusedKernel>::iterator;

  /// Tries `first` as the kernel of the scores. If that succeeds, another kernel may have taken its place.
  bool link(Position first) {
    if (first->kind != FusedKernel::Kind::Contraction || first->linked) return false;
    if (first != kernels_.begin() && first[-1].linked) return false;
    const auto second = nextToMeet(first);
    const auto third = second == kernels_.end() ? second : nextToMeet(second);
    if (third == kernels_.end() || third->linked) return false;
    const std::optional<Attention> attention = asAttention(*first, *second, *third);
    const auto isPrivate = [&](int buffer) {
      return buffers_[buffer].kind == Buffer::Kind::Workspace && users_[buffer] == 2;
    };
    if (!attention || !std::ranges::all_of(attention->handed, isPrivate)) return false;
    // Weights are better packed once.
    const auto readsWeights = [&](const Product& product) {
      return buffers_[product.factors[1].form.buffer].kind == Buffer::Kind::Constant;
    };
    if (attention->queries() < kMinQueries &&
        (!fewQueries_ || readsWeights(attention->scores) || readsWeights(attention->values)))
      return false;
    // The first two kernels move down to the third, and then all run at once.
    for (auto later = first; later <= third; ++later) {
      if (writesOverlapping(*later) || (later > second && conflict(*first, *later))) return false;
    }

    for (const int band : {0, 1}) {
      buffers_[attention->handed.at(band)].kind = Buffer::Kind::Band;
      buffers_[attention->handed.at(band)].band = band;
    }
    first->linked = second->linked = true;
    std::rotate(second, second + 1, third);
    std::rotate(first, first + 1, third - 1);
    return true;
  }

  /// The first later kernel that `kernel` cannot move past.
  Position nextToMeet(Position kernel) const {
    return std::find_if(kernel + 1, kernels_.end(),
                        [&](const FusedKernel& later) { return conflict(*kernel, later); });
  }

  /// Whether the kernel writes memory that another buffer may also name.
  bool writesOverlapping(const FusedKernel& kernel) const {
    return std::ranges::any_of(accesses(kernel, Op::Store), [&](const Form* store) {
      const Buffer& buffer = buffers_[store->buffer];
      return buffer.kind == Buffer::Kind::Argument && std::ranges::count(overlapping_, buffer.argument) > 0;
    });
  }

  std::vector<Buffer>& buffers_;
  std::vector<FusedKernel>& kernels_;
  std::vector<int> users_;        ///< By buffer: how many kernels touch it.
  std::vector<int> overlapping_;  ///< The arguments that share memory with others.
  bool fewQueries_;
};

}  // namespace

int64_t Attention::queries() const {
  return std::gcd(scores.count(scores.factors[0].axes), values.count(values.factors[0].axes));
}

std::optional<Attention> asAttention(const FusedKernel& scores, const FusedKernel& rows,
                                     const FusedKernel& values) {
  if (rows.kind != FusedKernel::Kind::Plain || rows.extents.size() != rows.parallelAxes + 1) return {};
  const std::vector<const Form*> scored = storesMet(scores, rows);
  const std::vector<const Form*> weighted = storesMet(rows, values);
  std::optional<Product> first = asProduct(scores);
  std::optional<Product> second = asProduct(values);
  if (!first || !second || scored.size() != 1 || weighted.size() != 1 || second->depth.size() != 1) return {};
  if (!storesMet(rows, scores).empty() || !storesMet(values, rows).empty()) return {};
  Attention attention{std::move(*first), std::move(*second), {scored[0]->buffer, weighted[0]->buffer}};

  auto& [query, key] = attention.scores.factors;
  auto& [weight, value] = attention.values.factors;
  if (scored[0]->strides[query.axes.back()] == 1) std::swap(query, key);
  if (weight.form.buffer != attention.handed[1]) std::swap(weight, value);
  key.axes = {key.axes.back()};
  const int keys = attention.values.depth[0];
  const AxisList scoreOrder = orderRows(attention.scores, *scored[0], key.axes[0]);
  const AxisList weightOrder = orderRows(attention.values, weight.form, keys);
  AxisList rowOrder(rows.extents.size());
  std::iota(rowOrder.begin(), rowOrder.end(), 0);

  const bool sameRows =
      scores.extents[key.axes[0]] == rows.extents.back() && values.extents[keys] == rows.extents.back() &&
      scoreOrder.size() == scores.parallelAxes && scores.parallelSize() == numel(rows.extents) &&
      numel(values.extents) == numel(rows.extents) * attention.values.count(value.axes);
  const bool inOrder = visitsInOrder(scores, attention.handed[0], scoreOrder) &&
                       visitsInOrder(rows, attention.handed[0], rowOrder) &&
                       visitsInOrder(rows, attention.handed[1], rowOrder) &&
                       visitsInOrder(values, attention.handed[1], weightOrder);
  const bool readOnce = weight.form.buffer == attention.handed[1] &&
                        std::ranges::count(values.forms, attention.handed[1], &Form::buffer) == 1;
  const int64_t queries = attention.queries();
  const int64_t widths = attention.scores.count(attention.scores.depth) + attention.values.count(value.axes);
  const bool pays = queries > 1 && widths <= std::max(kMaxHeadWidths, queries / 4);
  if (!sameRows || !inOrder || !readOnce || !pays || !query.guards.empty() || !key.guards.empty()) return {};
  return attention;
}

void linkAttention(Schedule& schedule, const std::vector<Result>& results, bool fewQueries) {
  Linker(schedule, results, fewQueries).run();
}

}  // namespace frit
