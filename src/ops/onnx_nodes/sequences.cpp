// A sequence is a list of tensors, whose length is known while planning.
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

/// `room` is 1 where the position may be just past the last item.
int64_t positionIn(const Operand::List& items, std::optional<int64_t> given, int64_t room) {
  const int64_t count = std::ssize(items);
  const int64_t position = given.value_or(count - 1 + room);
  if (position < -count || position >= count + room)
    fail("position {} is out of range for a sequence of {}", position, count);
  return position < 0 ? position + count : position;
}

Operand::List insertItem(const Operand& sequence, const Array& item, std::optional<int64_t> position) {
  Operand::List items = sequence.list();
  items.insert(items.begin() + positionIn(items, position, 1), item);
  return items;
}

Operand::List eraseItem(const Operand& sequence, std::optional<int64_t> position) {
  Operand::List items = sequence.list();
  items.erase(items.begin() + positionIn(items, position, 0));
  return items;
}

Operand itemOrSelf(const Operand& value, int64_t position) {
  return value.isList() ? value.list()[positionIn(value.list(), position, 0)] : value;
}

Operand concatenateItems(const Call& call, const Operand& sequence, int64_t axis, bool newAxis) {
  return call.op(newAxis ? "aten::stack" : "aten::cat", {sequence, axis});
}

Operand splitToItems(const Array& x, const MaybeArray& sizes, int64_t axis, bool keep) {
  if (!sizes) return keep ? x.apply("split", {x, 1, axis}) : x.apply("unbind", {x, axis});
  const auto each = readAs<Shape>(x.call(), sizes);
  return x.apply("split", {x, sizes.rank() == 0 ? Operand(each[0]) : Operand(each), axis});
}

/// The length of a sequence, -1 for an optional that is absent, and -2 for a tensor.
StageRef countTensors(const Operand& value) {
  if (value.isList()) std::ranges::for_each(value.list(), &Operand::tensor);  // fails on any other item
  const int64_t count = value.isList() ? std::ssize(value.list()) : value.isNone() ? -1 : -2;
  return knownStage({}, DType::Int64, {Scalar::ofInteger(count)});
}

StageRef oneTensor(const Operand& value) { return value.tensor(); }

}  // namespace

void defineSequences(Registrar& registrar) {
  define(registrar, "ConcatFromSequence", concatenateItems);
  define(registrar, "CountTensors", countTensors);
  define(registrar, "ItemOrSelf", itemOrSelf);
  define(registrar, "OneTensor", oneTensor);
  define(registrar, "SequenceErase", eraseItem);
  define(registrar, "SequenceInsert", insertItem);
  define(registrar, "SplitToSequence", splitToItems);
}

}  // namespace frit::onnx_nodes
