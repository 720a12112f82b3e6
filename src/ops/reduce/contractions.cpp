// Matrix products.
#include "base/error.h"
#include "ops/common/composing.h"
#include "ops/families.h"

namespace frit {
namespace {

/// torch.matmul, before rounding. With `transposed`, `right` is stored with its last dimensions swapped.
StageRef product(const StageRef& left, const StageRef& right, bool transposed = false) {
  requireMultipliable(left, right);
  const bool rows = left.rank() > 1;
  const bool columns = right.rank() > 1;
  if (left.rank() == 0 || right.rank() == 0 ||
      left.size(-1) != right.size(columns && !transposed ? -2 : -1)) {
    fail("cannot multiply {} by {}{}", str(left.shape()), transposed ? "the transpose of " : "",
         str(right.shape()));
  }
  Shape shape = broadcastShapes(dropLast(left.shape(), 2), dropLast(right.shape(), 2));
  const int64_t batchRank = std::ssize(shape);
  if (rows) shape.push_back(left.size(-2));
  if (columns) shape.push_back(right.size(transposed ? -2 : -1));
  return contract(
      shape, {left.size(-1)}, computeType(left.dtype()),
      [&](const Indices& at, const Indices& inner) {
        return left.loadBroadcast(append(dropLast(at, columns ? 1 : 0), inner));
      },
      [&](const Indices& at, const Indices& inner) {
        if (!columns) return right.load(inner);
        const Indices matrix = transposed ? Indices{at.back(), inner[0]} : Indices{inner[0], at.back()};
        return right.loadBroadcast(append(Indices(at.begin(), at.begin() + batchRank), matrix));
      });
}

/// For the ops that take fixed ranks and do not broadcast.
StageRef strictProduct(const StageRef& left, const StageRef& right, int64_t leftRank, int64_t rightRank) {
  if (left.rank() != leftRank || right.rank() != rightRank) {
    fail("expected ranks {} and {}, not {} and {}", leftRank, rightRank, str(left.shape()),
         str(right.shape()));
  }
  if (dropLast(left.shape(), 2) != dropLast(right.shape(), 2)) {
    fail("batch sizes of {} and {} differ", str(left.shape()), str(right.shape()));
  }
  return product(left, right);
}

Lower plainProduct(int64_t leftRank, int64_t rightRank) {
  return [=](const Call& call) {
    const StageRef left = call[0].tensor();
    return castElements(strictProduct(left, call[1].tensor(), leftRank, rightRank), left.dtype());
  };
}

/// beta * addend + alpha * sums, rounded to `dtype`.
StageRef addToProduct(const StageRef& sums, DType dtype, const StageRef& addend, const Number& beta,
                      const Number& alpha) {
  if (addend.dtype() != dtype) fail("cannot add {} to a {} product", name(addend.dtype()), name(dtype));
  requireBroadcast(addend, sums.shape());
  const auto scaled = [&](const Expr& value, const Number& factor) {
    return !factor.varying && factor.real() == 1 ? value : value * factor.expr(sums.dtype());
  };
  return compute(sums.shape(), [&](const Indices& at) {
    const Expr sum = scaled(sums.load(at), alpha);
    // A beta of 0 ignores the addend, NaN and all.
    if (beta.real() == 0) return cast(sum, dtype);
    return cast(sum + scaled(cast(addend.loadBroadcast(at), sums.dtype()), beta), dtype);
  });
}

Lower addedProduct(int64_t rank) {
  return [=](const Call& call) {
    const StageRef left = call[1].tensor();
    return addToProduct(strictProduct(left, call[2].tensor(), rank, rank), left.dtype(), call[0].tensor(),
                        call[3].number(), call[4].number());
  };
}

StageRef linear(const Call& call) {
  const StageRef input = call[0].tensor();
  const StageRef weight = call[1].tensor();
  if (weight.rank() > 2) fail("weight must be a matrix or a vector, not {}", str(weight.shape()));
  const StageRef sums = product(input, weight, true);
  if (call[2].isNone()) return castElements(sums, input.dtype());
  const Number one = {.value = Scalar::ofInteger(1)};
  return addToProduct(sums, input.dtype(), call[2].tensor(), one, one);
}

}  // namespace

void registerContractions(Registrar& ops) {
  const auto add = ops.adder(OpClass::Contraction);
  add("aten::matmul(Tensor self, Tensor other)", [](const Call& call) {
    const StageRef left = call[0].tensor();
    return castElements(product(left, call[1].tensor()), left.dtype());
  });
  add("aten::mm(Tensor self, Tensor mat2)", plainProduct(2, 2));
  add("aten::bmm(Tensor self, Tensor mat2)", plainProduct(3, 3));
  add("aten::mv(Tensor self, Tensor vec)", plainProduct(2, 1));
  add("aten::dot(Tensor self, Tensor tensor)", plainProduct(1, 1));
  add("aten::addmm(Tensor self, Tensor mat1, Tensor mat2, Scalar beta=1, Scalar alpha=1)", addedProduct(2));
  add("aten::baddbmm(Tensor self, Tensor batch1, Tensor batch2, Scalar beta=1, Scalar alpha=1)",
      addedProduct(3));
  add("aten::linear(Tensor input, Tensor weight, Tensor? bias=None)", linear);
}

}  // namespace frit
