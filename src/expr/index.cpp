#include "expr/index.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"

namespace frit {
namespace {

bool sameAtom(const Term& a, const Term& b) {
  if (a.variable != b.variable || a.data != b.data) return false;
  if (a.digit == b.digit) return true;
  return a.digit && b.digit && a.digit->divisor == b.digit->divisor && a.digit->modulus == b.digit->modulus &&
         a.digit->value == b.digit->value;
}

/// An index as `high * factor + low`. The constant of `low` is in [0, factor).
struct Parts {
  Index high;
  Index low;
};

Parts separate(const Index& index, int64_t factor) {
  const int64_t quotient = floorDivide(index.constant(), factor);
  Parts parts{quotient, index.constant() - quotient * factor};
  for (Term term : index.terms()) {
    const bool whole = term.coefficient % factor == 0;
    if (whole) term.coefficient /= factor;
    (whole ? parts.high : parts.low).add(Index::of(term));
  }
  return parts;
}

/// Finds a factor of `period` at which `index` separates with no carry from the low part. Returns 1 if none.
int64_t cleanFactor(const Index& index, int64_t period, Parts& parts) {
  for (const Term& term : index.terms()) {
    const int64_t factor = std::gcd(term.coefficient, period);
    if (factor == 1) continue;
    parts = separate(index, factor);
    const Range range = parts.low.range();
    const int64_t carry = floorDivide(range.low, factor);
    if (carry != floorDivide(range.high, factor)) continue;
    parts.high.add(carry);
    parts.low.add(-carry * factor);
    return factor;
  }
  return 1;
}

/// The digit that `index` consists of, or null.
const Digit* soleDigit(const Index& index) {
  const bool sole = index.constant() == 0 && index.terms().size() == 1 && index.terms()[0].coefficient == 1;
  return sole ? index.terms()[0].digit.get() : nullptr;
}

Index digitAtom(const Index& value, int64_t divisor, int64_t modulus) {
  const Range inner = value.range();
  const Range range = modulus != 0 ? Range{0, modulus - 1}
                                   : Range{floorDivide(inner.low, divisor), floorDivide(inner.high, divisor)};
  return Index::of({.range = range, .digit = std::make_shared<const Digit>(Digit{value, divisor, modulus})});
}

ptrdiff_t countDigits(const Index& index) {
  return std::ranges::count_if(index.terms(), [](const Term& term) { return term.digit != nullptr; });
}

/// Joins x / d * d + x % d into x, by trying x % d = x - x / d * d on each remainder.
Index mergeDigits(Index index) {
  for (size_t next = 0; next < index.terms().size() && countDigits(index) >= 2;) {
    const Term term = index.terms()[next++];
    if (!term.digit || term.digit->modulus == 0) continue;
    const auto& [value, divisor, modulus] = *term.digit;
    Index merged = index - Index::of(term);
    merged.add(value / divisor, term.coefficient)
        .add(value / (divisor * modulus), -term.coefficient * modulus);
    if (countDigits(merged) < countDigits(index)) {
      index = std::move(merged);
      next = 0;
    }
  }
  return index;
}

}  // namespace

Index Index::variable(int id, int64_t extent) {
  return of({.range = {0, std::max<int64_t>(extent, 1) - 1}, .variable = id});
}

Index Index::of(Term term) {
  if (term.range.low == term.range.high && !term.data) return term.coefficient * term.range.low;
  Index index;
  if (term.coefficient != 0) index.terms_.push_back(std::move(term));
  return index;
}

bool Index::isAffine() const { return terms_.empty() || terms_.back().variable >= 0; }

int64_t Index::coefficient(int variable) const {
  const auto term = std::ranges::find(terms_, variable, &Term::variable);
  return term == terms_.end() ? 0 : term->coefficient;
}

bool Index::uses(int variable) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    return term.variable == variable || term.data || (term.digit && term.digit->value.uses(variable));
  });
}

bool Index::dependsOnData() const {
  return std::ranges::any_of(terms_, [](const Term& term) {
    return term.data || (term.digit && term.digit->value.dependsOnData());
  });
}

Range Index::range() const {
  Range range{constant_, constant_};
  for (const Term& term : terms_) {
    const bool rising = term.coefficient > 0;
    range.low += term.coefficient * (rising ? term.range.low : term.range.high);
    range.high += term.coefficient * (rising ? term.range.high : term.range.low);
  }
  return range;
}

uint64_t Index::hash() const {
  uint64_t hash = mixHash(1, constant_);
  for (const Term& term : terms_) {
    uint64_t atom = mixHash(2, term.variable);
    if (term.digit)
      atom = mixHash(mixHash(term.digit->value.hash(), term.digit->divisor), term.digit->modulus);
    hash += mixHash(atom, term.coefficient);
  }
  return hash;
}

std::string Index::str() const {
  std::string text;
  for (const Term& term : terms_) {
    std::string atom = term.data ? "data" : fmt::format("i{}", term.variable);
    if (term.digit) {
      atom = fmt::format("({}) / {}", term.digit->value.str(), term.digit->divisor);
      atom =
          term.digit->modulus != 0 ? fmt::format("({} % {})", atom, term.digit->modulus) : "(" + atom + ")";
    }
    text += (term.coefficient == 1 ? atom : fmt::format("{} * {}", term.coefficient, atom)) + " + ";
  }
  return constant_ == 0 && !text.empty() ? text.substr(0, text.size() - 3) : text + std::to_string(constant_);
}

Index& Index::add(const Index& other, int64_t scale) {
  if (&other == this) return *this = other * (scale + 1);
  constant_ += other.constant_ * scale;
  if (scale == 0) return *this;
  for (const Term& term : other.terms_) addTerm(term, term.coefficient * scale);
  return *this;
}

// Variables come first, by id. Other atoms follow in the order they arrived, which no address can change.
void Index::addTerm(const Term& term, int64_t coefficient) {
  const auto place = std::ranges::find_if(terms_, [&](const Term& own) {
    return sameAtom(own, term) || (term.variable >= 0 && (own.variable < 0 || own.variable > term.variable));
  });
  if (place == terms_.end() || !sameAtom(*place, term)) {
    terms_.insert(place, term)->coefficient = coefficient;
  } else if ((place->coefficient += coefficient) == 0) {
    terms_.erase(place);
  }
}

bool Index::operator==(const Index& other) const {
  return constant_ == other.constant_ &&
         std::ranges::is_permutation(terms_, other.terms_, [](const Term& a, const Term& b) {
           return a.coefficient == b.coefficient && sameAtom(a, b);
         });
}

Index operator/(const Index& a, int64_t divisor) {
  if (divisor <= 1) return a;
  const auto [whole, rest] = separate(a, divisor);
  const Range range = rest.range();
  const int64_t least = floorDivide(range.low, divisor);
  if (least == floorDivide(range.high, divisor)) return whole + least;
  Parts parts;
  if (const int64_t factor = cleanFactor(rest, divisor, parts); factor > 1) {
    return whole + parts.high / (divisor / factor);
  }
  if (const Digit* digit = soleDigit(rest); digit != nullptr && digit->modulus % divisor == 0) {
    const Index quotient = digit->value / (digit->divisor * divisor);
    return whole + (digit->modulus == 0 ? quotient : quotient % (digit->modulus / divisor));
  }
  return whole + digitAtom(rest, divisor, 0);
}

Index operator%(const Index& a, int64_t modulus) {
  if (modulus <= 1) return 0;
  const Index rest = separate(a, modulus).low;
  const Range range = rest.range();
  const int64_t period = floorDivide(range.low, modulus);
  if (period == floorDivide(range.high, modulus)) return rest - period * modulus;
  Parts parts;
  if (const int64_t factor = cleanFactor(rest, modulus, parts); factor > 1) {
    return parts.high % (modulus / factor) * factor + parts.low;
  }
  if (const Digit* digit = soleDigit(rest); digit != nullptr && digit->modulus % modulus == 0) {
    return digit->divisor == 1 ? digit->value % modulus : digitAtom(digit->value, digit->divisor, modulus);
  }
  return digitAtom(rest, 1, modulus);
}

Indices variables(const Shape& sizes, int first) {
  Indices indices;
  indices.reserve(sizes.size());
  for (const int64_t size : sizes) indices.push_back(Index::variable(first++, size));
  return indices;
}

Index linearize(const Indices& indices, const Shape& strides) {
  Index offset;
  for (size_t dim = 0; dim < indices.size(); ++dim) offset.add(indices[dim], strides[dim]);
  return offset.isAffine() ? offset : mergeDigits(std::move(offset));
}

Indices delinearize(const Index& offset, const Shape& sizes) {
  const Shape strides = contiguousStrides(sizes);
  Indices indices(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1) indices[dim] = offset / strides[dim] % sizes[dim];
  }
  return indices;
}

Index substitute(const Index& index, const Indices& values, const DataResolver& resolve) {
  Index result = index.constant();
  for (const Term& term : index.terms()) {
    if (term.digit) {
      const Index quotient = substitute(term.digit->value, values, resolve) / term.digit->divisor;
      result.add(term.digit->modulus == 0 ? quotient : quotient % term.digit->modulus, term.coefficient);
    } else if (term.data && resolve) {
      result.add(resolve(term), term.coefficient);
    } else if (term.variable >= 0 && term.variable < static_cast<int>(values.size())) {
      result.add(values[term.variable], term.coefficient);
    } else {
      result.add(Index::of(term));
    }
  }
  return result.isAffine() ? result : mergeDigits(std::move(result));
}

Indices substitute(const Indices& indices, const Indices& values, const DataResolver& resolve) {
  Indices result;
  result.reserve(indices.size());
  for (const Index& index : indices) result.push_back(substitute(index, values, resolve));
  return result;
}

}  // namespace frit
