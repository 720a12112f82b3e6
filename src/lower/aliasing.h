// Eager PyTorch's aliasing, kept on the side so that stages need not know of it.
//
// A tensor is a view of a base, and a base has versions. Graph values hold stages, which never change, so
// a stage serves as a handle on its tensor: `current` gives that tensor's elements after the latest write.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "expr/program.h"
#include "lower/registry.h"
#include "lower/values/strides.h"

namespace frit {

class Aliases {
 public:
  /// Thrown by `require`. Most graphs never need aliases, so a lowering first tries without them.
  struct Needed {};

  explicit Aliases(bool enabled) : enabled_(enabled) {}

  bool enabled() const { return enabled_; }
  void require() const {
    if (!enabled_) throw Needed();
  }

  /// Notes what an op returned. A stage that is known already stays the tensor that it was.
  void record(std::string_view op, OpClass opClass, const Operand::List& operands, const Operand& result);
  /// Makes a new stage a tensor with memory of its own, whatever the class of the op that returns it.
  StageRef allocate(StageRef tensor, Shape strides);
  /// The same, laid out in `format`, or to preserve that of `like`, which has the same shape.
  StageRef allocateLike(StageRef tensor, const StageRef& like, MemoryFormat format = MemoryFormat::Preserve);
  Operand current(const Operand& operand);
  /// The latest version of all the memory that `tensor` is a view of.
  StageRef latestOfBase(const StageRef& tensor) const;
  /// While aliases are off, this is only a guess.
  Shape strides(const StageRef& tensor) const;

  /// The whole base of a tensor, and where the tensor starts in it.
  struct Storage {
    StageRef elements;
    Shape strides;
    int64_t offset;
  };
  Storage storage(const StageRef& tensor);

  /// Stores `value`, which has the shape and dtype of `tensor`. Returns the base's new version.
  /// A `uniform` value has equal elements, so it may be written to an expanded view.
  StageRef write(const StageRef& tensor, StageRef value, bool uniform);
  /// Makes `tensor` become `view`, as `unsqueeze_` does.
  void rebind(const StageRef& tensor, const StageRef& view);
  std::vector<WriteBack> writeBacks() const;

 private:
  /// For each dimension of a base, the positions that a view may touch.
  using Region = std::vector<Range>;

  struct Base {
    StageRef first;
    StageRef latest;
    Shape strides;
    std::vector<Region> writes;  ///< Their count is the version.
  };

  struct View {
    Base* base;
    Indices map;  ///< A position in the base, in the variables of the view's own shape.
    Shape strides;
    StageRef stage;
    size_t version;  ///< Of the base, when `stage` was last known to be right.
  };

  struct Handle {
    StageRef stage;  ///< Keeps the key's address from being used again.
    View* view;
  };

  View* find(const StageRef& tensor) const;
  View& viewOf(const StageRef& tensor);
  View& addBase(const StageRef& tensor, Shape strides);
  View& addView(View view);
  void recordView(const StageRef& result);
  Shape resultStrides(std::string_view op, OpClass opClass, const Operand::List& operands,
                      const Shape& sizes) const;
  void setStage(View& view, const StageRef& stage);
  const StageRef& refresh(View& view);

  bool enabled_;
  std::deque<Base> bases_;
  std::deque<View> views_;
  std::unordered_map<const Stage*, Handle> handles_;
};

}  // namespace frit
