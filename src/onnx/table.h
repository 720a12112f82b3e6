// What each ONNX op is in Frit's ops. formula.h has the notation, and these forms are worked out on loading:
//
//   *f(...)         The op has several results, which are the items of this list.
//   either(a, b)    `a` unless that is None: for an attribute that became an input.
//   given(a, b)     `b` unless `a` is None.
//   chain('op')     The op applied across all the inputs.
//   dtype(code)     The dtype for an element type of ONNX, or None for None and 0.
//   results         How many results the node names.
//   carried         Whether the first input is a uint64, or has elements of less than a byte.
//   limits          The least and greatest value of the result's type if a wider dtype carries it, else None.
#pragma once

#include <set>

#include "onnx/formula.h"

namespace frit::onnx {

struct Row {
  Formula formula;
  bool hasSeveralResults = false;
  size_t inputs = 0;                              ///< The most that it reads.
  std::set<std::string, std::less<>> attributes;  ///< Those that it reads, and those that change nothing.
  std::map<std::string, ir::Literal> fixed;       ///< The attributes that are supported with one value only.
};

/// The newest version of the standard ops that the table was written for.
constexpr int64_t kNewestOpset = 29;

/// Null if the op is not supported in that version of its domain.
const Row* findRow(std::string_view domain, std::string_view op, int64_t version);

}  // namespace frit::onnx
