// The ONNX ops whose meaning in ATen's terms depends on ranks, dtypes or small values. Those are known only
// while planning, so the importer's table leaves them to this folder. Each is a function with typed
// parameters, which `define` registers as `onnx::Name`.
#pragma once

#include <optional>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/known.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"

namespace frit::onnx_nodes {

/// A tensor that ATen ops can be applied to: `x("softmax", -1)`.
class Array : public StageRef {
 public:
  Array() = default;
  Array(const Call& call, StageRef stage) : StageRef(std::move(stage)), call_(&call) {}

  /// The op is in `aten` unless it names its namespace.
  Operand apply(std::string_view op, Operand::List operands) const;
  Array operator()(std::string_view op, const auto&... rest) const {
    return with(apply(op, {*this, Operand(rest)...}).tensor());
  }
  std::vector<Array> several(std::string_view op, const auto&... rest) const {
    return arraysOf(apply(op, {*this, Operand(rest)...}));
  }

  /// Another tensor of the same call.
  Array with(StageRef stage) const { return {*call_, std::move(stage)}; }
  Array make(Shape shape, const ComputeBody& body) const { return with(compute(std::move(shape), body)); }
  std::vector<Array> arraysOf(const Operand& list) const;
  const Call& call() const { return *call_; }

  Array to(DType wanted) const { return wanted == dtype() ? *this : with(castElements(*this, wanted)); }
  Array widened() const { return to(computeType(dtype())); }
  Array reshape(const Shape& sizes) const { return sizes == shape() ? *this : (*this)("reshape", sizes); }
  Array permute(const Shape& order) const { return (*this)("permute", order); }
  Array slice(int64_t dim, int64_t start, int64_t end) const { return (*this)("slice", dim, start, end); }
  Array followedBy(const Array& other, int64_t dim) const;
  /// Its one element, whatever its rank.
  Expr only() const;
  /// A dimension that may count from the end, as one that does not.
  int64_t axis(int64_t dim) const;
  /// Fails unless its rank lies between these.
  void requireRank(int64_t least, int64_t most = 0) const;

 private:
  const Call* call_ = nullptr;
};

/// A parameter that may be left out, and is null then.
struct MaybeArray : Array {
  MaybeArray() = default;
  MaybeArray(Array array) : Array(std::move(array)) {}
};

inline Array operator+(const Array& a, const Operand& b) { return a("add", b); }
inline Array operator-(const Array& a, const Operand& b) { return a("sub", b); }
inline Array operator*(const Array& a, const Operand& b) { return a("mul", b); }
inline Array operator/(const Array& a, const Operand& b) { return a("div", b); }
inline Array addAny(const Array& a, const MaybeArray& b) { return b ? a + b : a; }

/// The Python number that a tensor holds if the graph gives it outright, and otherwise the tensor.
Operand numberIfLiteral(const Operand& operand);
/// One of `names`, as its position there.
size_t choose(const char* what, const std::string& given, std::initializer_list<std::string_view> names);
/// A Shape of ones, but for `size` at `dim`.
Shape along(int64_t rank, int64_t dim, int64_t size);

// An operand as a parameter of each type. A number or a list of them may be given as a tensor, which cuts the
// plan if it comes from data. Integers are clamped to the limit on sizes, so that sums cannot overflow.
void read(const Call& call, const Operand& operand, Array& array);
void read(const Call& call, const Operand& operand, MaybeArray& array);
void read(const Call& call, const Operand& operand, Shape& integers);  ///< None is empty.
void read(const Call& call, const Operand& operand, std::vector<double>& reals);
void read(const Call& call, const Operand& operand, int64_t& integer);
void read(const Call& call, const Operand& operand, double& real);
inline void read(const Call& /*call*/, const Operand& operand, bool& flag) { flag = operand.boolean(); }
inline void read(const Call& /*call*/, const Operand& operand, DType& dtype) { dtype = operand.dtype(); }
inline void read(const Call& /*call*/, const Operand& operand, std::string& text) { text = operand.string(); }
inline void read(const Call& /*call*/, const Operand& operand, Operand& same) { same = operand; }
template <class T>
void read(const Call& call, const Operand& operand, std::optional<T>& value) {
  if (!operand.isNone()) read(call, operand, value.emplace());
}
template <class T>
T readAs(const Call& call, const Operand& operand) {
  T value{};
  read(call, operand, value);
  return value;
}

void defineAny(Registrar& registrar, std::string_view name, size_t parameters, Lower lower);

/// Operands that a call leaves off the end are None. A first parameter of type Call takes no operand.
template <class Result, class... Parameters>
void define(Registrar& registrar, std::string_view name, Result (*function)(Parameters...)) {
  constexpr size_t kCalls = (std::is_same_v<Parameters, const Call&> + ...);
  defineAny(registrar, name, sizeof...(Parameters) - kCalls, [function](const Call& call) -> Operand {
    size_t position = 0;
    const auto next =
        [&]<class T>(std::type_identity<T>) -> std::conditional_t<std::is_same_v<T, Call>, const T&, T> {
      if constexpr (std::is_same_v<T, Call>) {
        return call;
      } else {
        return readAs<T>(call, call[position++]);
      }
    };
    // Braces evaluate in order.
    return std::apply(function, std::tuple<decltype(next(std::type_identity<std::decay_t<Parameters>>()))...>{
                                    next(std::type_identity<std::decay_t<Parameters>>())...});
  });
}

void defineArithmetic(Registrar& registrar);
void defineAttention(Registrar& registrar);
void defineFused(Registrar& registrar);
void defineIndexing(Registrar& registrar);
void defineNorms(Registrar& registrar);
void defineQuantization(Registrar& registrar);
void defineRecurrent(Registrar& registrar);
void defineResampling(Registrar& registrar);
void defineSearching(Registrar& registrar);
void defineSequences(Registrar& registrar);
void defineShapes(Registrar& registrar);
void defineSignals(Registrar& registrar);
void defineWindows(Registrar& registrar);

}  // namespace frit::onnx_nodes
