// Python's arithmetic on bools, ints and floats, which is folded while planning.
#include <algorithm>

#include "base/error.h"
#include "ops/families.h"

namespace frit {
namespace {

using NumberFormula = std::function<Expr(const Expr& a, const Expr& b)>;

/// Applies `formula` to the values, in the wider of their dtypes and `least`. If either follows from a
/// `float` argument, it is applied once more to say how a kernel gets the result.
Operand foldNumbers(const Number& a, const Number& b, DType least, const NumberFormula& formula) {
  const DType dtype = std::max({a.dtype, b.dtype, least});
  const auto known = [&](const Number& number) {
    return constant(dtype, convert(number.value, number.dtype, dtype));
  };
  const Expr value = formula(known(a), known(b));
  Number result{value.dtype(), value->value, a.varying || b.varying};
  if (a.runtime || b.runtime) {
    // A stage for each step, so that no expression grows with the graph.
    result.runtime =
        compute({}, [&](const Indices&) { return formula(a.expr(dtype), b.expr(dtype)); }).load({});
    result.read = a.runtime ? a.read : b.read;
  }
  return result;
}

Operand foldOp(Op op, const Operand& a, const Operand& b, DType least) {
  return foldNumbers(a.number(), b.number(), least,
                     [op](const Expr& x, const Expr& y) { return apply(op, x, y); });
}

Operand convertNumber(const Number& number, DType dtype) {
  return foldNumbers(number, number, DType::Bool,
                     [dtype](const Expr& x, const Expr&) { return cast(x, dtype); });
}

Expr pythonRemainder(const Expr& a, const Expr& b) {
  const Expr rest = apply(Op::Rem, a, b);
  return select(notEqual(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

Expr pythonQuotient(const Expr& a, const Expr& b) {
  const Expr rest = apply(Op::Rem, a, b);
  const Expr truncated = apply(Op::Round, (a - rest) / b);
  return select(notEqual(rest, 0) & ((rest < 0) ^ (b < 0)), truncated - 1, truncated);
}

Operand divideNumbers(const Call& call, const NumberFormula& formula) {
  const bool integers = !isFloating(call[0].number().dtype) && !isFloating(call[1].number().dtype);
  if (integers && call[1].integer() == 0) fail("integer division by zero");
  return foldNumbers(call[0].number(), call[1].number(), DType::Int64, formula);
}

Operand divideWithMode(const Call& call) {
  if (call[2].isNone()) return foldOp(Op::Div, call[0], call[1], DType::Float64);
  const std::string& mode = call[2].string();
  if (mode == "floor") return divideNumbers(call, pythonQuotient);
  if (mode != "trunc") fail("expected the rounding mode 'floor' or 'trunc', got '{}'", mode);
  return divideNumbers(call, [](const Expr& a, const Expr& b) { return apply(Op::Trunc, a / b); });
}

Operand powerOfNumbers(const Call& call) {
  const bool fraction = !isFloating(call[1].number().dtype) && call[1].integer() < 0;
  return foldOp(Op::Pow, call[0], call[1], fraction ? DType::Float64 : DType::Int64);
}

/// `a op alpha * b`.
Operand addNumbers(Op op, const Operand& a, const Operand& b, const Operand& alpha) {
  return foldOp(op, a, foldOp(Op::Mul, b, alpha, DType::Int64), DType::Int64);
}

void registerBinaryNumberOps(Registrar& registrar) {
  const auto add = [&](std::string_view name, Lower lower, std::string_view more = "") {
    registrar.add(fmt::format("{}(Scalar a, Scalar b{})", name, more), OpClass::Folded, std::move(lower));
  };
  const auto addOp = [&](std::string_view name, Op op, DType least = DType::Bool) {
    add(name, [=](const Call& call) { return foldOp(op, call[0], call[1], least); });
  };
  constexpr std::string_view kAlpha = ", Scalar alpha=1";
  add(
      "aten::add", [](const Call& call) { return addNumbers(Op::Add, call[0], call[1], call[2]); }, kAlpha);
  add(
      "aten::sub", [](const Call& call) { return addNumbers(Op::Sub, call[0], call[1], call[2]); }, kAlpha);
  add(
      "aten::rsub", [](const Call& call) { return addNumbers(Op::Sub, call[1], call[0], call[2]); }, kAlpha);
  addOp("aten::mul", Op::Mul, DType::Int64);
  add("aten::div", divideWithMode, ", str? rounding_mode=None");
  add("aten::floordiv", [](const Call& call) { return divideNumbers(call, pythonQuotient); });
  add("aten::floor_divide", [](const Call& call) { return divideNumbers(call, pythonQuotient); });
  add("aten::remainder", [](const Call& call) { return divideNumbers(call, pythonRemainder); });
  add("aten::pow", powerOfNumbers);
  addOp("prim::min", Op::Min);
  addOp("prim::max", Op::Max);
  addOp("aten::eq", Op::Eq);
  addOp("aten::ne", Op::Ne);
  addOp("aten::lt", Op::Lt);
  addOp("aten::le", Op::Le);
  add("aten::gt", [](const Call& call) { return foldOp(Op::Lt, call[1], call[0], DType::Bool); });
  add("aten::ge", [](const Call& call) { return foldOp(Op::Le, call[1], call[0], DType::Bool); });
  addOp("aten::__and__", Op::And);
  addOp("aten::__or__", Op::Or);
  addOp("aten::__xor__", Op::Xor);
  addOp("aten::__lshift__", Op::ShiftLeft, DType::Int64);
  addOp("aten::__rshift__", Op::ShiftRight, DType::Int64);
}

void registerUnaryNumberOps(Registrar& registrar) {
  const auto add = [&](std::string_view name, DType least, const std::function<Expr(const Expr&)>& formula) {
    registrar.add(fmt::format("{}(Scalar a)", name), OpClass::Folded, [=](const Call& call) {
      return foldNumbers(call[0].number(), call[0].number(), least,
                         [&](const Expr& x, const Expr&) { return formula(x); });
    });
  };
  const auto of = [](Op op) { return [op](const Expr& x) { return apply(op, x); }; };
  add("aten::neg", DType::Int64, of(Op::Neg));
  add("prim::abs", DType::Int64, of(Op::Abs));
  add("aten::sqrt", DType::Float64, of(Op::Sqrt));
  add("aten::exp", DType::Float64, of(Op::Exp));
  add("aten::log", DType::Float64, of(Op::Log));
  add("aten::round", DType::Int64, of(Op::Round));
  add("aten::floor", DType::Int64, [](const Expr& x) { return cast(apply(Op::Floor, x), DType::Int64); });
  add("aten::ceil", DType::Int64, [](const Expr& x) { return cast(apply(Op::Ceil, x), DType::Int64); });
  add("aten::__not__", DType::Bool, [](const Expr& x) { return ~cast(x, DType::Bool); });
}

}  // namespace

void registerNumbers(Registrar& registrar) {
  registerBinaryNumberOps(registrar);
  registerUnaryNumberOps(registrar);
  for (const auto& [name, dtype] :
       {std::pair{"Int", DType::Int64}, {"Float", DType::Float64}, {"Bool", DType::Bool}}) {
    registrar.add(fmt::format("aten::{}(Tensor a)", name), OpClass::Folded,
                  [dtype = dtype](const Call& call) {
                    return convertNumber(call.op("aten::item", {call[0]}).number(), dtype);
                  });
  }
  registrar.alias("aten::IntImplicit", "aten::Int");
  registrar.alias("aten::FloatImplicit", "aten::Float");
}

}  // namespace frit
