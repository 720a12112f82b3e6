// ONNX's attention and ONNX Runtime's. Inside, a tensor is [batch, heads, positions, features].
#include <cmath>

#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

Array splitHeads(const Array& x, int64_t heads) {
  if (x.rank() == 4) return x;
  x.requireRank(3);
  if (heads < 1 || x.size(2) % heads != 0) fail("cannot split {} into {} heads", str(x.shape()), heads);
  return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).permute({0, 2, 1, 3});
}

Array joinHeads(const Array& x) { return x.permute({0, 2, 1, 3})("flatten", 2); }
Array afterPast(const MaybeArray& past, const Array& x) { return past ? past.followedBy(x, 2) : x; }

/// Which keys a query sees, by their positions alone.
struct Horizon {
  int64_t behind = -1;  ///< How many keys before the query's own position. -1 is all.
  int64_t ahead = -1;
  int64_t past = 0;    ///< The position of the first query.
  MaybeArray pasts;    ///< Or one for each of the batch.
  MaybeArray lengths;  ///< For each of the batch, how many keys are not padding.

  bool isOpen() const { return behind < 0 && ahead < 0 && !lengths; }
  bool isPlainCausal() const { return behind < 0 && ahead == 0 && past == 0 && !pasts && !lengths; }

  Array mask(const Array& query, const Array& key) const {
    const int64_t batch = pasts || lengths ? query.size(0) : 1;
    const auto ofBatch = [&](const Array& values, const Index& at) {
      return cast(values.reshape({batch}).load({at}), DType::Int32);
    };
    return query.make({batch, 1, query.size(2), key.size(2)}, [&](const Indices& at) {
      const auto count = [](int64_t value) {
        return integerParameter(std::min<int64_t>(value, INT32_MAX), DType::Int32);
      };
      const Expr distance =
          indexValue(at[3] - at[2], DType::Int32) - (pasts ? ofBatch(pasts, at[0]) : count(past));
      Expr sees = cast(1, DType::Bool);
      if (behind >= 0) sees = sees & (distance >= -count(behind));
      if (ahead >= 0) sees = sees & (distance <= count(ahead));
      return lengths ? sees & (indexValue(at[3], DType::Int32) < ofBatch(lengths, at[0])) : sees;
    });
  }
};

struct Attention {
  Array query;
  Array key;
  Array value;
  MaybeArray mask;  ///< Bool, or added to the scores.
  Horizon horizon;
  std::optional<double> scale;
  double cap = 0;

  void addToScores(const MaybeArray& bias) { mask = mask ? addAny(mask, bias) : Array(bias); }

  MaybeArray wholeMask() const {
    if (horizon.isOpen()) return mask;
    const Array sees = horizon.mask(query, key);
    return !mask                         ? sees
           : mask.dtype() == DType::Bool ? sees("logical_and", mask)
                                         : sees("where", mask, -INFINITY);
  }

  /// The scores after scaling, after the cap, after the mask and after the softmax, and then the result.
  std::array<Array, 5> steps() const {
    const auto shared = [&](const Array& x) {
      const int64_t group = query.size(1) / std::max<int64_t>(x.size(1), 1);
      return x.widened()("unsqueeze", 2)("expand", Shape{-1, -1, group, -1, -1})("flatten", 1, 2);
    };
    const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
    const Array scaled = query.widened()("matmul", shared(key)("mT")) * factor;
    const Array capped = cap > 0 ? (scaled / cap)("tanh") * cap : scaled;
    const MaybeArray all = wholeMask();
    const Array masked = !all                         ? capped
                         : all.dtype() == DType::Bool ? all("where", capped, -INFINITY)
                                                      : capped + all.to(capped.dtype());
    const Array weights = masked("_safe_softmax", -1);
    return {scaled, capped, masked, weights,
            weights("matmul", shared(value).to(weights.dtype())).to(query.dtype())};
  }

  Array result() const {
    for (const Array& x : {query, key, value}) x.requireRank(4);
    if (cap > 0 || value.dtype() != query.dtype()) return steps().back();
    const bool causal = !mask && horizon.isPlainCausal();
    return query("scaled_dot_product_attention", key, value, causal ? MaybeArray() : wholeMask(), 0.0, causal,
                 scale ? Operand(*scale) : Operand(), true);
  }
};

Operand::List attend(const Array& query, const Array& key, const Array& value, MaybeArray mask,
                     const MaybeArray& pastKey, const MaybeArray& pastValue, const MaybeArray& lengths,
                     int64_t heads, int64_t sharedHeads, std::optional<double> scale, double cap, bool causal,
                     int64_t behind, int64_t ahead, int64_t shownStep, int64_t results) {
  Attention attention{splitHeads(query, heads),
                      afterPast(pastKey, splitHeads(key, sharedHeads)),
                      afterPast(pastValue, splitHeads(value, sharedHeads)),
                      {},
                      {behind, causal ? 0 : ahead},
                      scale,
                      cap};
  const int64_t keys = attention.key.size(2);
  if (mask && mask.dtype() != DType::Bool) mask = mask.to(computeType(query.dtype()));
  if (mask && mask.size(mask.axis(-1)) < keys) {
    const Operand hidden = mask.dtype() == DType::Bool ? Operand(false) : Operand(-INFINITY);
    mask = mask("constant_pad_nd", Shape{0, keys - mask.size(-1)}, hidden);
  }
  attention.mask = mask;
  attention.horizon.past = pastKey ? pastKey.size(2) : 0;
  attention.horizon.lengths = lengths;
  if (lengths) attention.horizon.pasts = lengths - varyingInteger(attention.query.size(2));
  const Array result = attention.result();
  Operand::List outputs{query.rank() == 3 ? joinHeads(result) : result, attention.key, attention.value};
  if (results > 3) outputs.emplace_back(attention.steps().at(wrapDim(shownStep, 4)).to(query.dtype()));
  return outputs;
}

/// What the importer makes of an attention in parts: softmax((query * a) @ (key * b) + mask) @ value, where
/// `key` is transposed already. It may turn out to be something else of that form.
Array scaledAttention(Array query, Array a, Array key, Array b, const Array& value, const MaybeArray& mask,
                      bool zeroesNans) {
  if (query.numel() == 1) std::swap(query, a);
  if (key.numel() == 1) std::swap(key, b);
  const auto isFactor = [](const Array& x) { return x.numel() == 1 && x.rank() < 2 && knownElements(x); };
  bool isWhole = isFactor(a) && isFactor(b) && std::min({query.rank(), key.rank(), value.rank()}) >= 2;
  if (isWhole && mask) {
    const Shape batch = broadcastShapes(dropLast(query.shape(), 2), dropLast(key.shape(), 2));
    const Shape scores = append(batch, {query.size(-2), key.size(-1)});
    isWhole = broadcastShapes(scores, mask.shape()) == scores;
  }
  const Operand scale =
      isWhole ? query.apply("mul", {query.apply("item", {a}), query.apply("item", {b})}) : Operand();
  // ATen's op gives zeros for a hidden row.
  if (isWhole && (zeroesNans || !mask))
    return query("scaled_dot_product_attention", key("mT"), value, mask, 0.0, false, scale);
  const Array products =
      isWhole && !isHalf(query.dtype()) ? query("matmul", key) * scale : (query * a)("matmul", key * b);
  const Array weights = addAny(products, mask)("softmax", -1);
  return (zeroesNans ? weights("isnan")("where", 0, weights) : weights)("matmul", value);
}

/// `cosines` and `sines` are [batch, positions, pairs], and turn that many pairs of each head's features.
Array rotate(const Array& x, const Array& cosines, const Array& sines, bool interleaved) {
  const int64_t pairs = cosines.size(-1);
  const Array turned =
      x.slice(3, 0, 2 * pairs).widened()("unflatten", 3, interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const int64_t side = interleaved ? 4 : 3;
  const Array first = turned.slice(side, 0, 1);
  const Array second = turned.slice(side, 1, 2);
  const auto spread = [&](const Array& angles) {
    return angles.to(turned.dtype())("unsqueeze", 1)("unsqueeze", side);
  };
  const Array cosine = spread(cosines);
  const Array sine = spread(sines);
  const Array result = (first * cosine - second * sine)
                           .followedBy(second * cosine + first * sine, side)("flatten", 3)
                           .to(x.dtype());
  return 2 * pairs == x.size(3) ? result : result.followedBy(x.slice(3, 2 * pairs, x.size(3)), 3);
}

/// [batch, count] positions, which run on from each of `starts`.
Array positionsFrom(const Array& starts, int64_t count) {
  const Array column = starts.reshape({starts.numel(), 1}).to(DType::Int64);
  return starts.make({column.size(0), count}, [&](const Indices& at) {
    return column.load({at[0], 0}) + indexValue(at[1]);
  });
}

Array rotaryEmbedding(const Array& x, Array cosines, Array sines, MaybeArray positions, bool interleaved,
                      int64_t heads, int64_t features) {
  cosines.requireRank(positions ? 2 : 3);
  x.requireRank(3, 4);
  const Array split =
      splitHeads(x, heads > 0 ? heads : x.size(2) / std::max<int64_t>(2 * cosines.size(-1), 1));
  if (positions) {
    if (positions.rank() < 2) positions = positionsFrom(positions, split.size(2));
    cosines = cosines("embedding", positions);
    sines = sines("embedding", positions);
  }
  const int64_t pairs = (features > 0 ? features : split.size(3)) / 2;
  const Array result = rotate(split, cosines.slice(2, 0, pairs), sines.slice(2, 0, pairs), interleaved);
  return x.rank() == 3 ? joinHeads(result) : result;
}

/// What ONNX Runtime adds to the scores for a mask of ones and zeros, or for the ends and starts of the keys.
Array paddingBias(const Array& mask, const Attention& attention, double filter) {
  const int64_t batch = attention.query.size(0);
  mask.requireRank(1, 3);
  Array sees = mask.rank() == 2 ? mask("unsqueeze", 1)("gt", 0) : mask("gt", 0);
  if (mask.rank() == 1) {
    const Array bounds = mask.reshape({mask.numel() == batch ? 1 : 2, batch}).to(DType::Int32);
    sees = mask.make({batch, 1, attention.key.size(2)}, [&](const Indices& at) {
      const Expr position = indexValue(at[2], DType::Int32);
      return (position < bounds.load({0, at[0]})) & (position >= bounds.loadOr({1, at[0]}, 0));
    });
  }
  const DType wide = computeType(attention.query.dtype());
  return sees.with(mapElements(sees, [&](const Expr& seen) { return select(seen, 0, cast(filter, wide)); }))(
      "unsqueeze", 1);
}

/// ONNX Runtime's ops take 0 for the usual scale.
std::optional<double> scaleUnlessZero(double scale) {
  return scale == 0 ? std::nullopt : std::optional(scale);
}

Operand::List multiHeadAttention(Array query, MaybeArray key, MaybeArray value, const MaybeArray& bias,
                                 const MaybeArray& mask, const MaybeArray& scoreBias,
                                 const MaybeArray& pastKey, const MaybeArray& pastValue, int64_t heads,
                                 double scale, double filter, bool causal) {
  const auto unpacked = [](const Array& packed, int64_t part) {
    return packed("select", 3, part)("flatten", 2);
  };
  if (const Array packed = key ? key : query; packed.rank() == 5) {
    value = unpacked(packed, -1);
    if (!key) query = unpacked(packed, 0);
    key = unpacked(packed, -2);
  }
  if (!key || !value) fail("it needs a key and a value");
  query.requireRank(3);
  const int64_t width = query.size(2);
  const auto biased = [&](const Array& x, int64_t start) {
    return splitHeads(bias && x.rank() == 3 ? x + bias.slice(0, start, start + x.size(2)) : x, heads);
  };
  Attention attention{biased(query, 0), afterPast(pastKey, biased(key, width)),
                      afterPast(pastValue, biased(value, 2 * width))};
  attention.scale = scaleUnlessZero(scale);
  if (causal) attention.horizon = {.ahead = 0, .past = attention.key.size(2) - query.size(1)};
  if (mask) attention.mask = paddingBias(mask, attention, filter);
  attention.addToScores(scoreBias);
  return {joinHeads(attention.result()), attention.key, attention.value};
}

/// The query, key and value lie side by side, and the past key and value are stacked.
Operand::List packedAttention(const Array& packed, const MaybeArray& mask, const MaybeArray& past,
                              const MaybeArray& scoreBias, int64_t heads, Shape widths, double scale,
                              double filter, bool causal) {
  packed.requireRank(3);
  if (widths.size() != 3) widths.assign(3, packed.size(2) / 3);
  const std::vector<Array> parts = packed.several("split", widths, 2);
  const auto pastOf = [&](int64_t part) { return past ? past("select", 0, part) : Array(); };
  const Operand::List results = multiHeadAttention(parts[0], parts[1], parts[2], {}, mask, scoreBias,
                                                   pastOf(0), pastOf(1), heads, scale, filter, causal);
  if (widths[1] != widths[2]) return {results[0]};
  return {results[0], packed.apply("stack", {Operand::List{results[1], results[2]}})};
}

/// A cache of `size` positions: those of `past` before each of `starts`, then `fresh`, then zeros.
Array extendCache(const MaybeArray& past, const Array& fresh, const Array& starts, int64_t size) {
  if (past) past.requireRank(4);
  const int64_t count = fresh.size(2);
  return fresh.make({fresh.size(0), fresh.size(1), size, fresh.size(3)}, [&](const Indices& at) {
    const Expr step = indexValue(at[2]) - starts.load({at[0]});
    const Index within = dataIndex(minimum(maximum(step, 0), integerParameter(count - 1)), count);
    const Expr newer = select(step < integerParameter(count), fresh.load({at[0], at[1], within, at[3]}), 0);
    return past ? select(step < 0, cast(past.loadOr(at, 0), fresh.dtype()), newer) : newer;
  });
}

Operand::List groupQueryAttention(Array query, MaybeArray key, MaybeArray value, const MaybeArray& pastKey,
                                  const MaybeArray& pastValue, const Array& lastPositions, int64_t total,
                                  const MaybeArray& cosines, const MaybeArray& sines, MaybeArray positions,
                                  const MaybeArray& scoreBias, int64_t heads, int64_t sharedHeads,
                                  double scale, double cap, int64_t window, bool rotates, bool interleaved) {
  query.requireRank(3);
  const int64_t count = query.size(1);
  if (count == 0) fail("it needs at least one position");
  if (key && value) {
    query = splitHeads(query, heads);
    key = splitHeads(key, sharedHeads);
    value = splitHeads(value, sharedHeads);
  } else {
    const std::vector<Array> parts = splitHeads(query, heads + 2 * sharedHeads)
                                         .several("split", Shape{heads, sharedHeads, sharedHeads}, 1);
    query = parts[0];
    key = parts[1];
    value = parts[2];
  }
  // A first prompt starts the cache, and may be padded at its end.
  const Array lengths = lastPositions.reshape({query.size(0)}).to(DType::Int64) + 1;
  const Array starts = count == total ? lengths("zeros_like") : lengths - varyingInteger(count);
  if (rotates) {
    if (!cosines || !sines) fail("do_rotary needs cos_cache and sin_cache");
    if (!positions || count == total)
      positions = positionsFrom(positions ? positions("flatten").slice(0, 0, 1) : starts, count);
    query = rotate(query, cosines("embedding", positions), sines("embedding", positions), interleaved);
    key = rotate(key, cosines("embedding", positions), sines("embedding", positions), interleaved);
  }
  const int64_t size = std::max(total, pastKey ? pastKey.size(pastKey.axis(2)) : 0);
  const Array keys = extendCache(pastKey, key, starts, size);
  const Array values = extendCache(pastValue, value, starts, size);
  const Attention attention{query,
                            keys.slice(2, 0, total),
                            values.slice(2, 0, total),
                            scoreBias,
                            {window > 0 ? window - 1 : -1, 0, 0, starts, lengths},
                            scaleUnlessZero(scale),
                            cap};
  return {joinHeads(attention.result()), keys, values};
}

}  // namespace

void defineAttention(Registrar& registrar) {
  define(registrar, "Attention", attend);
  define(registrar, "GroupQueryAttention", groupQueryAttention);
  define(registrar, "MultiHeadAttention", multiHeadAttention);
  define(registrar, "PackedAttention", packedAttention);
  define(registrar, "RotaryEmbedding", rotaryEmbedding);
  define(registrar, "ScaledAttention", scaledAttention);
}

}  // namespace frit::onnx_nodes
