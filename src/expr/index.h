// Index forms: integers that say which element to read, kept normalised so that they can be compared.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/shape.h"

namespace frit {

struct Node;
struct Digit;

/// The values from `low` to `high`, both included.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

/// A coefficient times an atom. The atom is a variable, unless `digit` or `data` is set.
struct Term {
  int64_t coefficient = 1;
  Range range;                         ///< Of the atom. A variable's starts at 0.
  int variable = -1;                   ///< An axis of the enclosing stage or kernel.
  std::shared_ptr<const Digit> digit;  ///< A quotient or remainder that did not simplify.
  std::shared_ptr<const Node> data;    ///< An Int64 expression, for an index that depends on tensors.
};

/// A constant plus a sum of terms. Terms are ordered, no two share an atom, and no atom has only one value.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}
  /// Takes the values 0 to extent - 1.
  static Index variable(int id, int64_t extent);
  static Index of(Term term);

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool isConstant() const { return terms_.empty(); }
  /// Whether every atom is a variable.
  bool isAffine() const;
  /// The coefficient of a variable, ignoring its uses inside other atoms.
  int64_t coefficient(int variable) const;
  /// Looks inside other atoms too. An index that depends on data may use any variable.
  bool uses(int variable) const;
  bool dependsOnData() const;
  Range range() const;
  uint64_t hash() const;
  std::string str() const;

  /// Adds `other * scale`.
  Index& add(const Index& other, int64_t scale = 1);
  bool operator==(const Index& other) const;

 private:
  void addTerm(const Term& term, int64_t coefficient);

  int64_t constant_;
  std::vector<Term> terms_;
};

/// floor(value / divisor), and then modulo `modulus` unless that is 0.
struct Digit {
  Index value;
  int64_t divisor = 1;
  int64_t modulus = 0;
};

using Indices = std::vector<Index>;

inline Index operator+(Index a, const Index& b) { return std::move(a.add(b)); }
inline Index operator-(Index a, const Index& b) { return std::move(a.add(b, -1)); }
inline Index operator*(const Index& a, int64_t scale) { return std::move(Index().add(a, scale)); }
/// Both round towards minus infinity, and take a positive divisor.
Index operator/(const Index& a, int64_t divisor);
Index operator%(const Index& a, int64_t modulus);

/// One variable for each size, numbered from `first`.
Indices variables(const Shape& sizes, int first = 0);
/// The sum of indices times strides.
Index linearize(const Indices& indices, const Shape& strides);
/// The position in a contiguous tensor of shape `sizes` whose offset is `offset`.
Indices delinearize(const Index& offset, const Shape& sizes);

/// Gives the index that replaces a term's `data` atom.
using DataResolver = std::function<Index(const Term&)>;
/// Replaces variable k by values[k]; variables past the end stay. `resolve` is needed only for data atoms.
Index substitute(const Index& index, const Indices& values, const DataResolver& resolve = {});
Indices substitute(const Indices& indices, const Indices& values, const DataResolver& resolve = {});

}  // namespace frit
