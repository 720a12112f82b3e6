// A whole graph as stages, with real sizes and without mutation.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "expr/stage.h"

namespace frit {

/// The graph op that a stage came from.
struct Origin {
  std::string op;  ///< Such as "aten::add".
  int line = 0;
  std::string label;  ///< If set, messages give this instead.
};

/// As "aten::add (graph.ir:7)".
std::string locate(const std::string& file, const std::vector<Origin>& origins, int origin);

/// The graph mutates an argument, which must hold `value` after the call.
struct WriteBack {
  StageRef input;
  StageRef value;
};

class Program {
 public:
  Program() = default;
  Program(const Program&) = default;
  Program(Program&&) = default;
  Program& operator=(Program&&) = delete;
  ~Program();

  /// Numbers `stage` and all that it reads which is not numbered yet, and gives them `origin`. A stage that
  /// equals an earlier one gets that one's id, which removes common subexpressions.
  void add(const StageRef& stage, int origin);
  /// By id. A stage reads only earlier ones. Some may be dead.
  const std::vector<StageRef>& stages() const { return stages_; }
  /// Replaces a stage, in `stages` only, by its known value.
  void fold(int id, const Tensor& value);
  /// Replaces a stage, in `stages` only, by an argument that holds it contiguously.
  void supply(int id, int argument);
  std::string locate(int origin) const { return frit::locate(file, origins, origin); }

  std::string file;
  std::vector<Origin> origins;
  std::vector<StageRef> outputs;
  std::vector<WriteBack> writeBacks;
  /// Whether lowering depended on the value of a `float` argument. If not, the program serves any value.
  bool readFloats = false;
  /// Counters that go up by one each time the program runs, such as "cpu::einsum".
  std::vector<std::string> counters;

 private:
  void replace(int id, const StageRef& leaf);

  std::vector<StageRef> stages_;
  std::vector<StageRef> added_;  ///< With the duplicates, in order.
  std::unordered_map<Digest, int, DigestHash> ids_;
};

}  // namespace frit
