#include "lower/values/operand.h"

#include <algorithm>

#include "base/error.h"

namespace frit {
namespace {

Scalar readNumber(const Number& number, DType as) {
  if (number.read != nullptr) number.value = number.read->read(number);
  return convert(number.value, number.dtype, as);
}

}  // namespace

Expr Number::expr(DType as) const {
  if (runtime) return cast(runtime, as);
  const Scalar converted = convert(value, dtype, as);
  return varying ? parameter(as, converted) : constant(as, converted);
}

double Number::real() const { return readNumber(*this, DType::Float64).real(); }
int64_t Number::integer() const { return readNumber(*this, DType::Int64).integer(); }

Operand::Operand(bool value) : value_(Number{DType::Bool, Scalar::ofInteger(value ? 1 : 0)}) {}
Operand::Operand(int64_t value) : value_(Number{DType::Int64, Scalar::ofInteger(value)}) {}
Operand::Operand(double value) : value_(Number{DType::Float64, Scalar::ofReal(value)}) {}
Operand::Operand(const Shape& integers) : Operand(List(integers.begin(), integers.end())) {}

Operand::Operand(StageRef tensor) {
  if (tensor) value_ = std::move(tensor);
}

const Number& Operand::number() const {
  if (!isNumber()) fail("expected a number, got {}", kindName(*this));
  return std::get<Number>(value_);
}

const std::string& Operand::string() const {
  if (!isString()) fail("expected a string, got {}", kindName(*this));
  return std::get<std::string>(value_);
}

StageRef Operand::tensor() const {
  if (isNumber()) return compute({}, [&](const Indices&) { return number().expr(number().dtype); });
  if (!isTensor()) fail("expected a tensor, got {}", kindName(*this));
  return std::get<StageRef>(value_);
}

const Operand::List& Operand::list() const {
  if (!isList()) fail("expected a list, got {}", kindName(*this));
  return *std::get<std::shared_ptr<List>>(value_);
}

Shape Operand::integers() const {
  if (isNumber()) return {integer()};
  Shape values;
  values.reserve(list().size());
  for (const Operand& item : list()) values.push_back(item.integer());
  return values;
}

void Operand::append(Operand item) const {
  // A list that could hold lists could come to hold itself.
  if (!isList() || item.isList()) fail("cannot append {} to {}", kindName(item), kindName(*this));
  std::get<std::shared_ptr<List>>(value_)->push_back(std::move(item));
}

const char* kindName(const Operand& operand) {
  if (operand.isTensor()) return "Tensor";
  if (operand.isList()) return "list";
  if (operand.isString()) return "str";
  if (operand.isNone()) return "None";
  const DType dtype = operand.number().dtype;
  if (dtype == DType::Bool) return "bool";
  return dtype == DType::Int64 ? "int" : "float";
}

Operand varyingInteger(int64_t value) { return Number{DType::Int64, Scalar::ofInteger(value), true}; }

int64_t wrapDim(int64_t dim, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (dim < -count || dim >= count) {
    fail("dimension {} is out of range: expected {} to {}", dim, -count, count - 1);
  }
  return dim < 0 ? dim + count : dim;
}

}  // namespace frit
