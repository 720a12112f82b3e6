// Attention: two matrix products round a softmax.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ops/common/statistics.h"
#include "ops/families.h"

namespace frit {
namespace {

/// The dimensions of attention before the last two. Query heads that share a key and a value head get a
/// dimension of their own, which keeps every index affine.
class Heads {
 public:
  Heads(const StageRef& query, const StageRef& key, const StageRef& value, bool grouped)
      : queryHeads_(grouped && query.rank() > 2 ? query.size(-3) : 0), batch_(dropLast(query.shape(), 2)) {
    for (const StageRef& shared : {key, value}) {
      Shape sizes = dropLast(shared.shape(), 2);
      if (!sizes.empty()) sizes.back() *= sharing(shared);
      batch_ = broadcastShapes(batch_, sizes);
    }
    group_ = std::gcd(sharing(key), sharing(value));
  }

  const Shape& batch() const { return batch_; }
  Shape split() const {
    return group_ == 1 ? batch_ : append(dropLast(batch_, 1), {batch_.back() / group_, group_});
  }
  /// The batch and head of `at`, a position in split() and two more dimensions.
  Indices join(const Indices& at) const {
    if (group_ == 1) return dropLast(at, 2);
    return append(dropLast(at, 4), {at.end()[-4] * group_ + at.end()[-3]});
  }
  Expr loadShared(const StageRef& shared, const Indices& at, const Indices& matrix) const {
    Indices batch = join(at);
    if (!batch.empty()) batch.back() = batch.back() / sharing(shared);
    return shared.loadBroadcast(append(std::move(batch), matrix));
  }

 private:
  /// How many query heads use each head of a key or value.
  int64_t sharing(const StageRef& shared) const {
    if (queryHeads_ == 0 || shared.rank() < 3) return 1;
    const int64_t heads = shared.size(-3);
    if (heads == 0 || queryHeads_ % heads != 0)
      fail("{} query heads cannot share {} heads", queryHeads_, heads);
    return queryHeads_ / heads;
  }

  int64_t queryHeads_;  ///< 0 unless heads are grouped.
  Shape batch_;
  int64_t group_ = 1;
};

struct AttentionOptions {
  Operand mask;
  double dropout = 0;
  bool causal = false;
  Operand scale;
  bool grouped = false;
};

StageRef scaledProducts(const StageRef& query, const StageRef& key, const Heads& heads,
                        const Operand& scale) {
  const DType wide = computeType(query.dtype());
  const StageRef dots = contract(
      append(heads.split(), {query.size(-2), key.size(-2)}), {query.size(-1)}, wide,
      [&](const Indices& at, const Indices& inner) {
        return query.loadBroadcast(append(heads.join(at), {at.end()[-2], inner[0]}));
      },
      [&](const Indices& at, const Indices& inner) {
        return heads.loadShared(key, at, {at.back(), inner[0]});
      });
  const double usual = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(query.size(-1), 1)));
  const Expr factor = scale.isNone() ? realParameter(usual, wide) : scale.number().expr(wide);
  return mapElements(dots, [&](const Expr& dot) { return dot * factor; });
}

StageRef attentionScores(const StageRef& query, const StageRef& key, const Heads& heads,
                         const AttentionOptions& options) {
  const StageRef dots = scaledProducts(query, key, heads, options.scale);
  const DType wide = dots.dtype();
  const Shape matrix = {query.size(-2), key.size(-2)};
  const Expr excluded = constant(wide, lowest(wide));
  return compute(dots.shape(), [&](const Indices& at) {
    const Index& row = at[at.size() - 2];
    Expr score = dots.load(at);
    if (!options.mask.isNone()) {
      const StageRef mask = options.mask.tensor();
      requireBroadcast(mask, append(heads.batch(), matrix));
      const Expr entry = mask.loadBroadcast(append(heads.join(at), {row, at.back()}));
      if (mask.dtype() != DType::Bool && !isFloating(mask.dtype())) {
        fail("the mask must be bool or floating-point, not {}", name(mask.dtype()));
      }
      score = mask.dtype() == DType::Bool ? select(entry, score, excluded) : score + cast(entry, wide);
    }
    if (!options.causal) return score;
    const DType position = positionType(std::max(matrix[0], matrix[1]));
    return select(indexValue(at.back(), position) <= indexValue(row, position), score, excluded);
  });
}

/// Gives the result, and the logarithm of each row's sum of exponentials, which a backward pass needs.
Operand::List attention(const Call& call, const AttentionOptions& options) {
  const StageRef query = floatingTensor(call[0]);
  const StageRef key = call[1].tensor();
  const StageRef value = call[2].tensor();
  requireMultipliable(query, key);
  requireMultipliable(query, value);
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail("query {}, key {} and value {} do not match", str(query.shape()), str(key.shape()),
         str(value.shape()));
  }
  if (options.dropout != 0) fail("dropout is random, and is not supported");

  const Heads heads(query, key, value, options.grouped);
  const StageRef scores = attentionScores(query, key, heads, options);
  const Reduction overKeys(scores.shape(), {-1});
  const Exponentials parts = exponentials(scores, overKeys, true);
  const StageRef weights = softmax(parts, overKeys);
  const Shape matrix = {query.size(-2), value.size(-1)};
  const StageRef sums = contract(
      append(heads.split(), matrix), {key.size(-2)}, scores.dtype(),
      [&](const Indices& at, const Indices& inner) { return weights.load(append(dropLast(at, 1), inner)); },
      [&](const Indices& at, const Indices& inner) {
        return heads.loadShared(value, at, {inner[0], at.back()});
      });

  // A row with every key masked reports 0.
  const StageRef logSums = mapElements(parts.logSum(), [](const Expr& sum) {
    return select(equal(sum, constant(sum.dtype(), lowest(sum.dtype()))), 0, sum);
  });
  const auto joined = [&](const StageRef& stage, const Shape& last) {
    const Shape shape = append(heads.batch(), last);
    return stage.shape() == shape ? stage : call.op("aten::reshape", {stage, shape});
  };
  return {joined(castElements(sums, query.dtype()), matrix), joined(logSums, {matrix[0]})};
}

}  // namespace

void registerAttention(Registrar& ops) {
  ops.add(
      "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
      "float dropout_p=0.0, bool is_causal=False, float? scale=None, bool enable_gqa=False)",
      OpClass::Contraction, [](const Call& call) {
        return attention(call, {call[3], call[4].real(), call[5].boolean(), call[6], call[7].boolean()})[0];
      });
  ops.add(
      "aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, "
      "float dropout_p=0.0, bool is_causal=False, Tensor? attn_mask=None, float? scale=None)",
      OpClass::Contraction, [](const Call& call) {
        return attention(call, {call[5], call[3].real(), call[4].boolean(), call[6], true});
      });
}

}  // namespace frit
