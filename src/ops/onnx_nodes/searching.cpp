// Ops that sort or select, most of which have a result whose size depends on data.
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

Operand topK(const Array& x, int64_t count, int64_t axis, bool largest) {
  return x.apply("topk", {x, count, axis, largest, true});
}

Array nonZero(const Array& x) { return (x.rank() == 0 ? x.reshape({1}) : x)("nonzero")("t"); }

Array compress(const Array& x, const Array& condition, std::optional<int64_t> axis) {
  condition.requireRank(1);
  return (axis ? x : x("flatten"))("index_select", axis.value_or(0), nonZero(condition)("select", 0, 0));
}

Operand::List unique(const Array& x, std::optional<int64_t> dim, bool sorted) {
  const int64_t axis = dim ? x.axis(*dim) : 0;
  const std::vector<Array> found = dim ? x.several("unique_dim", axis, true, true, true)
                                       : x("flatten").several("_unique2", true, true, true);
  const Array& inverse = found[1];
  const Array& counts = found[2];
  const auto countUp = [&](const Array& like) {
    return x.make(like.shape(), [](const Indices& at) { return indexValue(at[0]); });
  };
  const Array first = counts("scatter_reduce", 0, inverse, countUp(inverse), "amin", false);
  if (sorted) return {found[0], first, inverse, counts};
  const Array order = first("argsort");
  const Array ranks = counts("scatter", 0, order, countUp(order));
  return {found[0]("index_select", axis, order), first("index_select", 0, order),
          ranks("index_select", 0, inverse), counts("index_select", 0, order)};
}

Array cornersOf(const Array& boxes, bool centred) {
  const Array first = boxes.slice(2, 0, 2);
  const Array second = boxes.slice(2, 2, 4);
  if (centred) return (first - second / 2).followedBy(first + second / 2, 2);
  return first("minimum", second).followedBy(first("maximum", second), 2);
}

// NonMaxSuppression is three ops on rows of [image, class, box], each of which cuts the plan once.

Array boxCandidates(const Array& scores, const MaybeArray& threshold) {
  scores.requireRank(3);
  return (threshold ? scores("gt", threshold.reshape({})) : scores("ones_like"))("nonzero");
}

/// A number for each row's image and class, which orders them.
Array groupsOf(const Array& rows) { return rows("select", 1, 0) * (int64_t{1} << 32) + rows("select", 1, 1); }

Array suppressBoxes(const Array& boxes, const Array& scores, const Array& rows, std::optional<double> overlap,
                    bool centred) {
  scores.requireRank(3);
  if (boxes.shape() != Shape{scores.size(0), scores.size(2), 4})
    fail("boxes {} do not suit scores {}", str(boxes.shape()), str(scores.shape()));
  if (rows.numel() == 0) return rows;
  const std::vector<Array> columns = rows.several("unbind", 1);
  Array corners = cornersOf(boxes, centred)("index", Operand::List{columns.at(0), columns.at(2)});
  Array ranking = scores("index", Operand::List(columns.begin(), columns.end()));
  if (scores.size(0) * scores.size(1) > 1) {
    // Each group is moved clear of the others, so that one pass serves all. In float64 that loses no digit.
    corners = corners.to(DType::Float64);
    ranking = ranking.to(DType::Float64);
    const Array span = corners("nan_to_num", 0.0, 0.0, 0.0)("abs")("max") * 2 + 1;
    corners = corners + ((columns[0] * varyingInteger(scores.size(1)) + columns[1]).to(DType::Float64) *
                         span)("unsqueeze", 1);
  }
  const Array kept = rows("index_select", 0, corners("torchvision::nms", ranking, overlap.value_or(0)));
  return kept("index_select", 0, groupsOf(kept)("argsort"));
}

Array limitBoxes(const Array& rows, std::optional<int64_t> most) {
  const Array groups = groupsOf(rows);
  const Array firsts = groups("searchsorted", groups);
  const Array wanted = rows.make(groups.shape(), [&](const Indices& at) {
    return indexValue(at[0]) - firsts.load(at) < integerParameter(most.value_or(0));
  });
  return compress(rows, wanted, 0);
}

}  // namespace

void defineSearching(Registrar& registrar) {
  define(registrar, "BoxCandidates", boxCandidates);
  define(registrar, "Compress", compress);
  define(registrar, "LimitBoxes", limitBoxes);
  define(registrar, "NonZero", nonZero);
  define(registrar, "SuppressBoxes", suppressBoxes);
  define(registrar, "TopK", topK);
  define(registrar, "Unique", unique);
}

}  // namespace frit::onnx_nodes
