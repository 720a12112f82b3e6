// Buffers, Compute and Reduce.
#include <algorithm>

#include "base/error.h"
#include "base/tensor.h"
#include "loopnest/constraints.h"
#include "loopnest/handles.h"

namespace frit::te {
namespace {

using namespace loopnest;

Exprs integersOf(const std::vector<ExprHandle>& handles, const char* what, const std::string& buffer) {
  Exprs values;
  for (const ExprHandle& handle : handles) {
    if (!isInteger(handle.dtype())) fail("{} {} of {} is not an integer", what, handle.str(), buffer);
    values.push_back(frit::cast(Handles::open(handle), DType::Int64));
  }
  return values;
}

Exprs sizesOf(const std::vector<ExprHandle>& handles, const char* what, const std::string& buffer) {
  Exprs sizes = integersOf(handles, what, buffer);
  for (const Expr& size : sizes) {
    if (!isInvariant(size)) fail("{} {} of {} depends on an index or on data", what, text(size), buffer);
    const int64_t known = knownInteger(size).value_or(1);
    if (known < 0 || known > kMaxElements)
      fail("{} {} of {} is {}", what, known, buffer, known < 0 ? "negative" : "too large");
  }
  return sizes;
}

/// Fails past the limits on a tensor's rank and elements.
void requireFewEnough(const Exprs& sizes) {
  Shape known;
  for (const Expr& size : sizes) known.push_back(knownInteger(size).value_or(1));
  numel(known);
}

std::shared_ptr<Symbol> makeBuffer(const std::string& name, const std::vector<ExprHandle>& dims, DType dtype,
                                   const BufOptions& options) {
  const auto buffer = makeSymbol(Symbol::Role::Buffer, name, dtype, sizesOf(dims, "the size", name));
  requireFewEnough(buffer->dims);
  if (!options.strides.empty()) buffer->steps = sizesOf(options.strides, "the stride", name);
  if (buffer->steps.size() != dims.size())
    fail("{} has {} dimensions, but {} strides", name, dims.size(), buffer->steps.size());
  if (options.quantization) {
    if (storageType(dtype) != DType::UInt8 && storageType(dtype) != DType::Int8)
      fail("{} is of dtype {}, which cannot be quantized", name, frit::name(dtype));
    buffer->dtype = storageType(dtype) == DType::UInt8 ? DType::QUInt8 : DType::QInt8;
    // A tensor knows which scales and zero points are valid.
    buffer->quantization =
        emptyHost({}, buffer->dtype).withQuantization(*options.quantization).quantization();
  }
  return buffer;
}

Exprs indicesInto(const Symbol& buffer, const std::vector<ExprHandle>& indices) {
  if (indices.size() != buffer.dims.size())
    fail("{} has {} dimensions, but is loaded with {} indices", buffer.name, buffer.dims.size(),
         indices.size());
  // A hash may wrap on its way into range. Behind an XOR, no analysis takes it for exact arithmetic.
  const auto hideWrapping = [](const Expr& node) {
    const auto& [a, b, unused] = node->operands;
    return (node->op == Op::Div || node->op == Op::Rem) && node.dtype() == DType::Int64 && mayWrap(a)
               ? apply(node->op, a ^ 0, b)
               : node;
  };
  Exprs position = integersOf(indices, "the index", buffer.name);
  for (Expr& index : position) index = rewrite(index, hideWrapping);
  return position;
}

/// The test that `indices` lie inside `buffer`. Null if `known` implies it.
Expr insideTest(const Constraints& known, const Symbol& buffer, const Exprs& indices) {
  Expr all;
  if (std::ranges::none_of(indices, mayWrap)) {
    for (const Expr& condition : unprovedBounds(known, buffer, indices)) all = both(all, condition);
    return all;
  }
  for (size_t dim = 0; dim < indices.size(); ++dim)
    all = both(all, (0 <= indices[dim]) & (indices[dim] < buffer.dims[dim]));
  return all;
}

std::vector<Axis> axesOver(const Exprs& extents) {
  constexpr std::string_view kLetters = "ijklpqrs";
  std::vector<Axis> axes;
  for (const Expr& extent : extents) {
    const size_t k = axes.size();
    const auto variable =
        makeSymbol(Symbol::Role::Axis,
                   k < kLetters.size() ? std::string(1, kLetters[k]) : fmt::format("i{}", k), DType::Int64);
    variable->largest = knownInteger(extent).value_or(kMaxElements);
    axes.push_back({variable, extent});
  }
  return axes;
}

/// Fails if a load is sure to leave its buffer, and has the call check each one that might.
Expr checkLoads(const Expr& body, const std::string& tensor, const std::vector<Axis>& axes) {
  Constraints domain;
  for (const Axis& axis : axes) domain.enter(axis, 0);
  return rewrite(body, [&](const Expr& node) {
    if (node->op != Op::Load || node->operands[0]) return node;
    const SymbolRef buffer = symbolOf(node);
    const Exprs indices = indicesOf(node);
    const Expr inside = insideTest(domain, *buffer, indices);
    if (!inside) return node;
    for (size_t dim = 0; dim < indices.size(); ++dim) {
      const std::optional<Span> span = spanOver(indices[dim], axes);
      if (span &&
          (knownInteger(span->low).value_or(0) < 0 || difference(span->high, buffer->dims[dim]) >= 0)) {
        fail("{}: the load {} is out of bounds: index {} runs from {} to {}, and the size is {}", tensor,
             text(node), dim, text(span->low), text(span->high), text(buffer->dims[dim]));
      }
    }
    return check(read(buffer, indices, inside), inside, "index out of range");
  });
}

Tensor defineTensor(const std::string& name, const std::vector<ExprHandle>& dims, Definition definition,
                    const BufOptions& options) {
  const auto buffer = makeBuffer(name, dims, definition.term.dtype(), options);
  buffer->definition = std::move(definition);
  return Handles::tensor(buffer);
}

}  // namespace

BufHandle::BufHandle(const std::string& name, const std::vector<ExprHandle>& dims, DType dtype,
                     const BufOptions& options)
    : impl_(makeBuffer(name, dims, dtype, options)) {
  if (options.initial) fail("{} is an input: only a Reduce has an initial value", name);
}

const std::string& BufHandle::name() const { return Handles::open(*this)->name; }
DType BufHandle::dtype() const { return Handles::open(*this)->dtype; }
Quantization BufHandle::quantization() const { return Handles::open(*this)->quantization; }

std::vector<ExprHandle> BufHandle::dims() const {
  std::vector<ExprHandle> handles;
  for (const Expr& dim : Handles::open(*this)->dims) handles.push_back(Handles::wrap(dim));
  return handles;
}

ExprHandle BufHandle::dim(size_t position) const {
  const Exprs& all = Handles::open(*this)->dims;
  if (position >= all.size())
    fail("{} has {} dimensions, and so no dimension {}", name(), all.size(), position);
  return Handles::wrap(all[position]);
}

std::vector<int64_t> BufHandle::sizes() const {
  Shape sizes;
  for (const Expr& dim : Handles::open(*this)->dims) {
    if (!knownInteger(dim)) fail("the size {} of {} is known only at run time", text(dim), name());
    sizes.push_back(dim->value.integer());
  }
  return sizes;
}

ExprHandle BufHandle::load(const std::vector<ExprHandle>& indices) const {
  const SymbolRef buffer = Handles::open(*this);
  return Handles::wrap(read(buffer, indicesInto(*buffer, indices)));
}

ExprHandle BufHandle::loadOr(const std::vector<ExprHandle>& indices, const ExprHandle& outside) const {
  const SymbolRef buffer = Handles::open(*this);
  const Exprs position = indicesInto(*buffer, indices);
  const Expr inside = insideTest({}, *buffer, position);
  const ExprHandle element = Handles::wrap(read(buffer, position, inside));
  const Expr other = Handles::open(outside);
  const bool isZero = other->weak && other->value == Scalar();
  return !inside || isZero ? element : select(Handles::wrap(inside), element, outside);
}

ExprHandle BufHandle::dequantize(const ExprHandle& element) const {
  if (!isQuantized(dtype())) fail("{} is not quantized", name());
  const Expr steps = frit::cast(Handles::open(element), DType::Int32) -
                     integerParameter(quantization().zeroPoint, DType::Int32);
  return Handles::wrap(frit::cast(steps, DType::Float32) *
                       realParameter(quantization().scale, DType::Float32));
}

Expr Handles::call(const Body& body, const std::string& tensor, const std::vector<Axis>& axes) {
  if (body.arity_.value_or(axes.size()) != axes.size())
    fail("{}: its formula takes {} indices, but needs {}", tensor, body.arity_.value_or(0), axes.size());
  std::vector<VarHandle> variables;
  variables.reserve(axes.size());
  for (const Axis& axis : axes) variables.push_back(variable(axis.variable));
  return checkLoads(open(body.call_(variables)), tensor, axes);
}

Reducer Handles::reducer(BuiltIn builtIn) {
  Reducer result(0, {});
  result.builtIn_ = builtIn;
  return result;
}

Reducer Sum() { return Handles::reducer(Handles::kSum); }
Reducer Maximum() { return Handles::reducer(Handles::kMaximum); }
Reducer Minimum() { return Handles::reducer(Handles::kMinimum); }
Reducer Dot() { return Handles::reducer(Handles::kDot); }

void Handles::reduceWith(const Reducer& reducer, const Expr& initial, Definition& definition) {
  const int kind = reducer.builtIn_;
  const Op combine = kind == kMaximum ? Op::Max : kind == kMinimum ? Op::Min : Op::Add;
  const bool counts = kind != kOwn && combine == Op::Add && definition.term.dtype() == DType::Bool;
  const DType dtype = counts ? DType::Int64 : computeType(definition.term.dtype());
  const Expr term = definition.term = frit::cast(definition.term, dtype);
  // These are data, and so not variables, which are taken to be invariant and never negative.
  definition.total = makeSymbol(Symbol::Role::Buffer, "total", dtype);
  const Expr total = read(definition.total);
  if (kind == kOwn) {
    if (!reducer.step_) fail("the step of a Reducer is empty");
    // The term's loads are checked already.
    const SymbolRef next = makeSymbol(Symbol::Role::Buffer, "term", dtype);
    const Expr step = checkLoads(open(reducer.step_(wrap(total), wrap(read(next)))), "Reducer", {});
    definition.step = substitute(frit::cast(step, dtype), {{next, term}});
    definition.initial =
        frit::cast(initial ? initial : checkLoads(open(reducer.initial_), "Reducer", {}), dtype);
    return;
  }
  definition.combine = combine;
  definition.isDot = kind == kDot;
  if (definition.isDot && term->op != Op::Mul)
    fail("Dot takes a product of float32, float64, int32 or int64 values, not {}", text(term));
  definition.step = definition.isDot ? apply(Op::Fma, term->operands[0], term->operands[1], total)
                                     : apply(combine, total, term);
  definition.initial = initial ? frit::cast(initial, dtype) : constant(dtype, identity(combine, dtype));
}

namespace {

/// A formula that is a plain number gives Float32 or Int64.
Definition defineTerm(const std::string& name, const Exprs& extents, const Body& body) {
  requireFewEnough(extents);
  Definition definition{axesOver(extents)};
  const Expr term = Handles::call(body, name, definition.axes);
  definition.term = frit::cast(term, term->weak && isFloating(term.dtype()) ? DType::Float32 : term.dtype());
  return definition;
}

}  // namespace

Tensor Compute(const std::string& name, const std::vector<ExprHandle>& dims, const Body& body,
               const BufOptions& options) {
  if (options.initial) fail("{} is a Compute: only a Reduce has an initial value", name);
  return defineTensor(name, dims, defineTerm(name, sizesOf(dims, "the size", name), body), options);
}

Tensor Reduce(const std::string& name, const std::vector<ExprHandle>& dims, const Reducer& reducer,
              const Body& body, const std::vector<ExprHandle>& reduceDims, const BufOptions& options) {
  if (reduceDims.empty() && !options.initial) return Compute(name, dims, body, options);
  Definition definition = defineTerm(name, sizesOf(append(dims, reduceDims), "the size", name), body);
  const std::vector<Axis> kept(definition.axes.begin(), definition.axes.begin() + std::ssize(dims));
  Handles::reduceWith(reducer, options.initial ? Handles::call(*options.initial, name, kept) : Expr(),
                      definition);
  return defineTensor(name, dims, std::move(definition), options);
}

}  // namespace frit::te
