// The public operators and functions on values.
#include "base/error.h"
#include "loopnest/handles.h"

namespace frit::te {
namespace {

bool isPlainReal(const Expr& value) { return value && value->weak && isFloating(value.dtype()); }

/// An internal expression would truncate the number, and `i * 0.5` would be 0.
void refuseTruncation(const std::array<Expr, 3>& operands) {
  for (const Expr& number : operands) {
    for (const Expr& other : operands) {
      if (isPlainReal(number) && other && !other->weak && !isFloating(other.dtype()))
        fail("cannot combine {} with a value of dtype {}: cast that first", number->value.real(),
             name(other.dtype()));
    }
  }
}

/// What is computed from plain numbers alone is a plain number.
ExprHandle applied(Op op, const std::convertible_to<ExprHandle> auto&... handles) {
  const std::array<Expr, 3> operands{Handles::open(handles)...};
  refuseTruncation(operands);
  const Expr result = apply(op, operands[0], operands[1], operands[2]);
  if (!(Handles::open(handles)->weak && ...) || isComparison(op)) return Handles::wrap(result);
  return isFloating(result.dtype()) ? ExprHandle(result->value.real()) : ExprHandle(result->value.integer());
}

ExprHandle divided(Op op, const ExprHandle& a, const ExprHandle& b) {
  const Expr divisor = Handles::open(b);
  if (isFloating(a.dtype()) || isFloating(b.dtype()) || loopnest::knownInteger(divisor).value_or(0) != 0)
    return applied(op, a, b);
  if (divisor->op == Op::Constant) fail("integer division by zero");
  return applied(op, a, Handles::wrap(check(divisor, notEqual(divisor, 0), "integer division by zero")));
}

}  // namespace

ExprHandle ExprHandle::integer(int64_t value) { return Handles::wrap(Expr(value)); }
ExprHandle ExprHandle::real(double value) { return Handles::wrap(Expr(value)); }
DType ExprHandle::dtype() const { return Handles::open(*this).dtype(); }
std::string ExprHandle::str() const { return loopnest::text(Handles::open(*this)); }

VarHandle::VarHandle(const std::string& name, DType dtype)
    : VarHandle(
          Handles::variable(loopnest::makeSymbol(loopnest::Symbol::Role::Scalar, name, storageType(dtype)))) {
}

ExprHandle cast(const ExprHandle& value, DType dtype) {
  return Handles::wrap(frit::cast(Handles::open(value), dtype));
}

ExprHandle select(const ExprHandle& condition, const ExprHandle& a, const ExprHandle& b) {
  Expr first = Handles::open(a);
  const Expr second = Handles::open(b);
  refuseTruncation({first, second});
  if (first->weak && second->weak && (isPlainReal(first) || isPlainReal(second)))
    first = frit::cast(first, DType::Float32);
  return Handles::wrap(frit::select(Handles::open(condition), first, second));
}

ExprHandle fma(const ExprHandle& a, const ExprHandle& b, const ExprHandle& c) {
  return applied(Op::Fma, a, b, c);
}

ExprHandle operator/(const ExprHandle& a, const ExprHandle& b) { return divided(Op::Div, a, b); }
ExprHandle operator%(const ExprHandle& a, const ExprHandle& b) { return divided(Op::Rem, a, b); }
ExprHandle operator>(const ExprHandle& a, const ExprHandle& b) { return b < a; }
ExprHandle operator>=(const ExprHandle& a, const ExprHandle& b) { return b <= a; }
ExprHandle operator+(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Add, a, b); }
ExprHandle operator-(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Sub, a, b); }
ExprHandle operator*(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Mul, a, b); }
ExprHandle operator&(const ExprHandle& a, const ExprHandle& b) { return applied(Op::And, a, b); }
ExprHandle operator|(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Or, a, b); }
ExprHandle operator^(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Xor, a, b); }
ExprHandle operator<<(const ExprHandle& a, const ExprHandle& b) { return applied(Op::ShiftLeft, a, b); }
ExprHandle operator>>(const ExprHandle& a, const ExprHandle& b) { return applied(Op::ShiftRight, a, b); }
ExprHandle operator==(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Eq, a, b); }
ExprHandle operator!=(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Ne, a, b); }
ExprHandle operator<(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Lt, a, b); }
ExprHandle operator<=(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Le, a, b); }
ExprHandle min(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Min, a, b); }
ExprHandle max(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Max, a, b); }
ExprHandle pow(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Pow, a, b); }
ExprHandle atan2(const ExprHandle& a, const ExprHandle& b) { return applied(Op::Atan2, a, b); }

ExprHandle operator-(const ExprHandle& a) { return applied(Op::Neg, a); }
ExprHandle operator~(const ExprHandle& a) { return applied(Op::Not, a); }
ExprHandle abs(const ExprHandle& a) { return applied(Op::Abs, a); }
ExprHandle sqrt(const ExprHandle& a) { return applied(Op::Sqrt, a); }
ExprHandle floor(const ExprHandle& a) { return applied(Op::Floor, a); }
ExprHandle ceil(const ExprHandle& a) { return applied(Op::Ceil, a); }
ExprHandle round(const ExprHandle& a) { return applied(Op::Round, a); }
ExprHandle trunc(const ExprHandle& a) { return applied(Op::Trunc, a); }
ExprHandle exp(const ExprHandle& a) { return applied(Op::Exp, a); }
ExprHandle expm1(const ExprHandle& a) { return applied(Op::Expm1, a); }
ExprHandle log(const ExprHandle& a) { return applied(Op::Log, a); }
ExprHandle log2(const ExprHandle& a) { return applied(Op::Log2, a); }
ExprHandle log10(const ExprHandle& a) { return applied(Op::Log10, a); }
ExprHandle log1p(const ExprHandle& a) { return applied(Op::Log1p, a); }
ExprHandle sin(const ExprHandle& a) { return applied(Op::Sin, a); }
ExprHandle cos(const ExprHandle& a) { return applied(Op::Cos, a); }
ExprHandle tan(const ExprHandle& a) { return applied(Op::Tan, a); }
ExprHandle asin(const ExprHandle& a) { return applied(Op::Asin, a); }
ExprHandle acos(const ExprHandle& a) { return applied(Op::Acos, a); }
ExprHandle atan(const ExprHandle& a) { return applied(Op::Atan, a); }
ExprHandle sinh(const ExprHandle& a) { return applied(Op::Sinh, a); }
ExprHandle cosh(const ExprHandle& a) { return applied(Op::Cosh, a); }
ExprHandle tanh(const ExprHandle& a) { return applied(Op::Tanh, a); }
ExprHandle erf(const ExprHandle& a) { return applied(Op::Erf, a); }
ExprHandle erfc(const ExprHandle& a) { return applied(Op::Erfc, a); }
ExprHandle lgamma(const ExprHandle& a) { return applied(Op::Lgamma, a); }
ExprHandle sigmoid(const ExprHandle& a) { return applied(Op::Sigmoid, a); }

}  // namespace frit::te
