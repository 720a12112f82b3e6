#pragma once

#include <doctest/doctest.h>
#include <frit/graph.h>

#include <string>
#include <vector>

#include "base/dtype.h"
#include "graph/ir.h"
#include "support/errors.h"

namespace frit::test {

inline std::string parseError(const std::string& text) {
  return messageOf([&] { Graph::parse(text); });
}

inline bool sameGraph(const Graph& a, const Graph& b) { return fingerprint(irOf(a)) == fingerprint(irOf(b)); }

/// Prints and parses `graph`, and checks that nothing changed.
inline Graph reparse(const Graph& graph) {
  Graph again = Graph::parse(graph.str());
  CHECK(again.str() == graph.str());
  CHECK(sameGraph(again, graph));
  return again;
}

inline std::vector<std::string> inputNames(const Graph& graph) {
  std::vector<std::string> names;
  for (const ir::Input& input : irOf(graph).inputs) names.push_back(input.name);
  return names;
}

inline std::vector<double> elementsOf(const Tensor& tensor) {
  std::vector<double> elements(tensor.numel());
  for (int64_t offset = 0; offset < tensor.numel(); ++offset) {
    elements[offset] =
        convert(readElement(tensor.data(), tensor.dtype(), offset), tensor.dtype(), DType::Float64).real();
  }
  return elements;
}

}  // namespace frit::test
