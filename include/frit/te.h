// Tensor expressions: tensors defined by index formulas, and loop nests that are scheduled by hand.
#pragma once

#include <frit/compiler.h>

#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace frit::te {

/// One value. Operands must have one dtype; a plain number takes that of its partner.
class FRIT_API ExprHandle {
 public:
  ExprHandle(std::integral auto value) : ExprHandle(integer(static_cast<int64_t>(value))) {}
  ExprHandle(std::floating_point auto value) : ExprHandle(real(static_cast<double>(value))) {}

  DType dtype() const;
  std::string str() const;

 private:
  friend struct Handles;
  explicit ExprHandle(std::shared_ptr<const void> impl) : impl_(std::move(impl)) {}
  static ExprHandle integer(int64_t value);
  static ExprHandle real(double value);

  std::shared_ptr<const void> impl_;
};

/// An index of a Compute or Reduce, or a scalar that is given at run time. An Int64 one is never negative.
class FRIT_API VarHandle : public ExprHandle {
 public:
  explicit VarHandle(const std::string& name, DType dtype = DType::Int64);

 private:
  friend struct Handles;
  explicit VarHandle(const ExprHandle& variable) : ExprHandle(variable) {}
};

FRIT_API ExprHandle operator-(const ExprHandle& a);
FRIT_API ExprHandle operator~(const ExprHandle& a);
FRIT_API ExprHandle operator+(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator-(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator*(const ExprHandle& a, const ExprHandle& b);
/// As in C++, these two truncate. An integer divisor of 0 makes the call fail.
FRIT_API ExprHandle operator/(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator%(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator&(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator|(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator^(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator<<(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator>>(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator==(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator!=(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator<(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator<=(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator>(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle operator>=(const ExprHandle& a, const ExprHandle& b);

FRIT_API ExprHandle cast(const ExprHandle& value, DType dtype);
/// Evaluates both sides. To pad a tensor, use BufHandle::loadOr.
FRIT_API ExprHandle select(const ExprHandle& condition, const ExprHandle& a, const ExprHandle& b);
/// a * b + c with one rounding, where the processor has that instruction.
FRIT_API ExprHandle fma(const ExprHandle& a, const ExprHandle& b, const ExprHandle& c);
FRIT_API ExprHandle min(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle max(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle pow(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle atan2(const ExprHandle& a, const ExprHandle& b);
FRIT_API ExprHandle abs(const ExprHandle& a);
FRIT_API ExprHandle sqrt(const ExprHandle& a);
FRIT_API ExprHandle floor(const ExprHandle& a);
FRIT_API ExprHandle ceil(const ExprHandle& a);
FRIT_API ExprHandle round(const ExprHandle& a);
FRIT_API ExprHandle trunc(const ExprHandle& a);
FRIT_API ExprHandle exp(const ExprHandle& a);
FRIT_API ExprHandle expm1(const ExprHandle& a);
FRIT_API ExprHandle log(const ExprHandle& a);
FRIT_API ExprHandle log2(const ExprHandle& a);
FRIT_API ExprHandle log10(const ExprHandle& a);
FRIT_API ExprHandle log1p(const ExprHandle& a);
FRIT_API ExprHandle sin(const ExprHandle& a);
FRIT_API ExprHandle cos(const ExprHandle& a);
FRIT_API ExprHandle tan(const ExprHandle& a);
FRIT_API ExprHandle asin(const ExprHandle& a);
FRIT_API ExprHandle acos(const ExprHandle& a);
FRIT_API ExprHandle atan(const ExprHandle& a);
FRIT_API ExprHandle sinh(const ExprHandle& a);
FRIT_API ExprHandle cosh(const ExprHandle& a);
FRIT_API ExprHandle tanh(const ExprHandle& a);
FRIT_API ExprHandle erf(const ExprHandle& a);
FRIT_API ExprHandle erfc(const ExprHandle& a);
FRIT_API ExprHandle lgamma(const ExprHandle& a);
FRIT_API ExprHandle sigmoid(const ExprHandle& a);

/// A formula: any function of up to eight VarHandles, or of a `std::vector<VarHandle>`.
class Body {
 public:
  template <class Function>
  requires(!std::same_as<Function, Body>) Body(Function function) { adopt<0>(std::move(function)); }

 private:
  friend struct Handles;
  template <size_t>
  using Var = VarHandle;

  template <size_t... K, class Function>
  bool adoptWith(std::index_sequence<K...> /*positions*/,
                 Function& function) requires std::invocable<Function, Var<K>...> {
    arity_ = sizeof...(K);
    call_ = [function]([[maybe_unused]] const std::vector<VarHandle>& axes) { return function(axes[K]...); };
    return true;
  }

  template <size_t Arity, class Function>
  void adopt(Function function) {
    if constexpr (requires { adoptWith(std::make_index_sequence<Arity>(), function); }) {
      adoptWith(std::make_index_sequence<Arity>(), function);
    } else if constexpr (Arity < 8) {
      adopt<Arity + 1>(std::move(function));
    } else {
      call_ = std::move(function);
    }
  }

  std::optional<size_t> arity_;
  std::function<ExprHandle(const std::vector<VarHandle>&)> call_;
};

struct BufOptions {
  std::vector<ExprHandle> strides;  ///< In elements. Empty: contiguous.
  /// Makes a buffer of UInt8 or Int8 one of QUInt8 or QInt8.
  std::optional<Quantization> quantization;
  /// For a Reduce: what each element starts from, in place of its reducer's initial value.
  std::optional<Body> initial;
};

/// An array of elements. One that is constructed directly is an input.
class FRIT_API BufHandle {
 public:
  BufHandle(const std::string& name, const std::vector<ExprHandle>& dims, DType dtype,
            const BufOptions& options = {});

  const std::string& name() const;
  DType dtype() const;
  /// In a custom op, formulas that use these serve any sizes without recompiling.
  std::vector<ExprHandle> dims() const;
  /// One of `dims`. Fails if the buffer has too few.
  ExprHandle dim(size_t position) const;
  /// The values of `dims`. Fails if one is only known at run time.
  std::vector<int64_t> sizes() const;
  Quantization quantization() const;

  /// An index that is out of range is an error: at once if that can be proved, and otherwise in the call.
  /// A quantized buffer gives its integers.
  ExprHandle load(const std::vector<ExprHandle>& indices) const;
  ExprHandle load(const std::vector<VarHandle>& indices) const {
    return load(std::vector<ExprHandle>(indices.begin(), indices.end()));
  }
  ExprHandle load(const std::convertible_to<ExprHandle> auto&... indices) const {
    return load(std::vector<ExprHandle>{ExprHandle(indices)...});
  }
  /// The element at `indices`, or `outside` where they leave the buffer.
  ExprHandle loadOr(const std::vector<ExprHandle>& indices, const ExprHandle& outside) const;
  /// The Float32 value that an integer of this quantized buffer stands for.
  ExprHandle dequantize(const ExprHandle& element) const;

 private:
  friend struct Handles;
  explicit BufHandle(std::shared_ptr<const void> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const void> impl_;
};

/// A buffer with a formula for its elements.
class Tensor : public BufHandle {
  friend struct Handles;
  explicit Tensor(const BufHandle& buffer) : BufHandle(buffer) {}
};

/// How a Reduce combines its terms.
class FRIT_API Reducer {
 public:
  using Step = std::function<ExprHandle(ExprHandle total, ExprHandle term)>;
  /// `step` need not be associative: its terms are always taken in order.
  Reducer(ExprHandle initial, Step step) : initial_(std::move(initial)), step_(std::move(step)) {}

 private:
  friend struct Handles;
  ExprHandle initial_;
  Step step_;
  int builtIn_ = 0;
};

// A schedule may take the terms of these in any order.
FRIT_API Reducer Sum();
FRIT_API Reducer Maximum();
FRIT_API Reducer Minimum();
/// A Sum of products, each of which is added with `fma`.
FRIT_API Reducer Dot();

FRIT_API Tensor Compute(const std::string& name, const std::vector<ExprHandle>& dims, const Body& body,
                        const BufOptions& options = {});
/// `body` takes the indices of `dims` and then those of `reduceDims`. The result has the body's dtype, but
/// it is Float32 for half types, Int32 for narrow integers, and Int64 for a Sum of Bool.
FRIT_API Tensor Reduce(const std::string& name, const std::vector<ExprHandle>& dims, const Reducer& reducer,
                       const Body& body, const std::vector<ExprHandle>& reduceDims,
                       const BufOptions& options = {});

/// A loop or a store of a LoopNest, and of that nest's copies.
class StmtHandle {
  friend struct Handles;
  int64_t id_ = 0;
};

class ForHandle : public StmtHandle {};

/// A box that holds the elements that a statement touches: from `start` up to, but not including, `stop`.
struct Region {
  BufHandle buffer;
  std::vector<ExprHandle> start;
  std::vector<ExprHandle> stop;
};

class FRIT_API CompiledNest {
 public:
  virtual ~CompiledNest() = default;
  /// The tensors must have their buffers' dtypes, sizes, strides and quantization.
  virtual void launch(Arguments inputs, Arguments outputs, void* stream = nullptr) const = 0;
  virtual std::string source() const = 0;
};

/// The loops that compute some tensors. A change that could alter the result throws, and leaves the nest as
/// it was. A copy is independent of its original.
class FRIT_API LoopNest {
 public:
  struct Split {
    ForHandle outer;
    ForHandle inner;
    std::optional<ForHandle> tail;
  };
  /// A new buffer, with the loops that fill it and those that write it back, outermost first.
  struct Temporary {
    BufHandle buffer;
    std::vector<ForHandle> fill;
    std::vector<ForHandle> flush;
  };

  explicit LoopNest(const std::vector<Tensor>& outputs);

  std::string str() const;
  /// The store that computes a buffer's elements, and the loops round it from the outermost in.
  StmtHandle getLoopBodyFor(const BufHandle& buffer) const;
  std::vector<ForHandle> getLoopStmtsFor(const BufHandle& buffer) const;
  std::vector<ForHandle> getAllLoops() const;

  Split splitWithTail(ForHandle loop, int64_t factor);
  Split splitWithMask(ForHandle loop, int64_t factor);
  /// Returns the outer `x`, the outer `y`, the inner `x` and the inner `y`, which are nested in that order.
  std::array<ForHandle, 4> tile(ForHandle x, ForHandle y, int64_t xFactor, int64_t yFactor);
  /// Puts nested loops in this order. Other statements among them get loops of their own.
  void reorder(const std::vector<ForHandle>& loops);
  ForHandle flatten(const std::vector<ForHandle>& loops);
  ForHandle fuseLoops(const std::vector<ForHandle>& loops);
  std::vector<ForHandle> distributeLoop(ForHandle loop);

  void unroll(ForHandle loop);
  void vectorize(ForHandle loop);
  void parallelize(ForHandle loop);
  /// `axis` is 0, 1 or 2, for x, y or z.
  void bindToGpuBlocks(ForHandle loop, int axis = 0);
  void bindToGpuThreads(ForHandle loop, int axis = 0);

  void computeInline(const Tensor& tensor);
  /// Computes, at the start of each iteration of `loop`, the part of `tensor` that the iteration reads.
  Temporary computeAt(const Tensor& tensor, ForHandle loop);
  /// Copies the part of `buffer` that `statement` touches into a dense buffer, and back if it is written.
  Temporary cacheAccesses(const BufHandle& buffer, const std::string& name, StmtHandle statement);
  /// Gives each iteration of a reduction's loop a partial result of its own, and combines these afterwards.
  Temporary rfactor(ForHandle loop);

  // These may see a dependence that does not exist, but never miss one.
  std::vector<Region> reads(StmtHandle statement) const;
  std::vector<Region> writes(StmtHandle statement) const;
  /// Whether `later` touches an element after `earlier` does, and one of the two writes it.
  bool dependsDirectly(StmtHandle later, StmtHandle earlier) const;
  /// Whether any chain of direct dependences leads from `earlier` to `later`.
  bool dependsIndirectly(StmtHandle later, StmtHandle earlier) const;
  bool hasLoopCarriedDependence(ForHandle loop) const;

  /// `inputs` orders the arguments of `launch`. A variable that is a size or a stride of an argument may be
  /// left out.
  std::shared_ptr<CompiledNest> compile(const std::vector<std::variant<BufHandle, VarHandle>>& inputs,
                                        Device device = {},
                                        const FusionCompiler& compiler = FusionCompiler()) const;

 private:
  friend struct Handles;
  std::shared_ptr<const void> impl_;
};

}  // namespace frit::te
