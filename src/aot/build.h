// Builds a model ahead of time: a header, a library and its weights. See docs/shipping.md.
#pragma once

#include <frit/compiler.h>

#include <functional>

namespace frit::aot {

/// The sizes that one dimension may have.
struct Range {
  int64_t least = 0;
  int64_t most = 0;

  bool operator==(const Range&) const = default;
};

struct Order {
  Graph graph;
  std::vector<Argument> examples;          ///< Scalars keep these values in the library.
  std::vector<std::vector<Range>> ranges;  ///< For each example. None: it keeps its sizes.
  std::string name;
  std::string folder;
  std::vector<std::string> targets;  ///< None: the default.
  Config config;
  /// Gives the names of so many outputs.
  std::function<std::vector<std::string>(size_t)> outputNames;
  std::function<void(const std::string&)> progress;
};

/// Fails if a library cannot have this name.
void checkName(const std::string& name);
/// Changes the folder only when all has succeeded.
void build(const Order& order);

}  // namespace frit::aot
