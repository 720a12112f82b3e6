#include "lower/aliasing.h"

#include <algorithm>

#include "base/error.h"
#include "lower/values/movement.h"

namespace frit {
namespace {

/// A view that has missed more writes than this is read afresh unexamined, which keeps lowering linear.
constexpr size_t kMaxWritesExamined = 64;

/// The strides of a view, given the offset of its elements, which is affine even where its form is not.
Shape stridesOfOffset(const Index& offset, const Shape& sizes) {
  Shape strides(sizes.size());
  const bool affine = offset.isAffine();
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (sizes[dim] <= 1) {
      strides[dim] = dim + 1 < sizes.size() ? strides[dim + 1] * std::max<int64_t>(sizes[dim + 1], 1) : 1;
    } else if (affine) {
      strides[dim] = offset.coefficient(static_cast<int>(dim));
    } else {
      Indices position(sizes.size());
      const int64_t start = substitute(offset, position).constant();
      position[dim] = 1;
      strides[dim] = substitute(offset, position).constant() - start;
    }
  }
  return strides;
}

bool isOutsideOf(const Indices& map, const std::vector<Range>& region) {
  for (size_t dim = 0; dim < map.size(); ++dim) {
    const Range range = map[dim].range();
    if (range.high < region[dim].low || region[dim].high < range.low) return true;
  }
  return false;
}

bool passesOnFormat(std::string_view op, OpClass opClass) {
  const auto mentions = [&](std::string_view word) { return op.find(word) != std::string_view::npos; };
  return opClass == OpClass::Window || (opClass == OpClass::Contraction && mentions("conv")) ||
         mentions("batch_norm") || mentions("group_norm");
}

/// The sizes over which a write visits each address once.
Shape writtenDomain(Shape sizes, const Shape& strides, bool uniform) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (uniform && strides[dim] == 0) sizes[dim] = 1;
  }
  if (mayOverlap(sizes, strides)) {
    fail("cannot write to a tensor in which several elements share one memory location; clone it first");
  }
  return sizes;
}

}  // namespace

Aliases::View* Aliases::find(const StageRef& tensor) const {
  const auto found = handles_.find(&*tensor);
  return found == handles_.end() ? nullptr : found->second.view;
}

Aliases::View& Aliases::viewOf(const StageRef& tensor) {
  require();
  View* view = find(tensor);
  return view != nullptr ? *view : addBase(tensor, strides(tensor));
}

Aliases::View& Aliases::addBase(const StageRef& tensor, Shape strides) {
  Base& base = bases_.emplace_back(Base{tensor, tensor, strides, {}});
  return addView({&base, variables(tensor.shape()), std::move(strides), tensor, 0});
}

Aliases::View& Aliases::addView(View view) {
  View& added = views_.emplace_back(std::move(view));
  handles_[&*added.stage] = {added.stage, &added};
  return added;
}

void Aliases::setStage(View& view, const StageRef& stage) {
  view.stage = stage;
  view.version = view.base->writes.size();
  handles_[&*stage] = {stage, &view};
}

StageRef Aliases::allocate(StageRef tensor, Shape strides) {
  if (enabled_) addBase(tensor, std::move(strides));
  return tensor;
}

StageRef Aliases::allocateLike(StageRef tensor, const StageRef& like, MemoryFormat format) {
  if (format != MemoryFormat::Preserve) return allocate(tensor, formatStrides(tensor.shape(), format));
  if (enabled_) addBase(tensor, elementwiseStrides(tensor.shape(), {strides(like)}));
  return tensor;
}

Shape Aliases::strides(const StageRef& tensor) const {
  if (const View* view = find(tensor)) return view->strides;
  const bool inMemory = tensor->kind == Stage::Kind::Input || tensor->kind == Stage::Kind::Constant;
  return inMemory ? tensor->strides : contiguousStrides(tensor.shape());
}

Aliases::Storage Aliases::storage(const StageRef& tensor) {
  const View& view = viewOf(tensor);
  Base& base = *view.base;
  const Index start = substitute(linearize(view.map, base.strides), Indices(tensor.shape().size()));
  // A handle of its own, since the one that the latest version has may be for another shape by now.
  const View& whole =
      addView({&base, variables(base.latest.shape()), base.strides, copyOf(base.latest), base.writes.size()});
  return {whole.stage, base.strides, start.constant()};
}

void Aliases::record(std::string_view op, OpClass opClass, const Operand::List& operands,
                     const Operand& result) {
  if (result.isList()) {
    for (const Operand& item : result.list()) record(op, opClass, operands, item);
  }
  if (!result.isTensor()) return;
  const StageRef tensor = result.tensor();
  if (find(tensor) != nullptr) return;
  if (opClass == OpClass::View && operands.at(0).isTensor()) {
    viewOf(operands[0].tensor());
    recordView(tensor);
  } else if (tensor->kind != Stage::Kind::Input && tensor->kind != Stage::Kind::Constant) {
    addBase(tensor, resultStrides(op, opClass, operands, tensor.shape()));
  }
}

void Aliases::recordView(const StageRef& result) {
  const ViewSource source = traceView(result, [&](const StageRef& stage) { return find(stage) != nullptr; });
  if (!source.stage) return;
  const View& parent = *find(source.stage);
  addView({parent.base, substitute(parent.map, source.position),
           stridesOfOffset(linearize(source.position, parent.strides), result.shape()), result,
           parent.version});
}

Shape Aliases::resultStrides(std::string_view op, OpClass opClass, const Operand::List& operands,
                             const Shape& sizes) const {
  std::vector<Shape> layouts;
  for (const Operand& operand : operands) {
    if (!operand.isTensor()) continue;
    const StageRef tensor = operand.tensor();
    const Shape& shape = tensor.shape();
    if (shape.size() > sizes.size()) continue;
    const Shape own = strides(tensor);
    if (opClass == OpClass::Elementwise) {
      Shape& layout = layouts.emplace_back(sizes.size(), 0);
      const size_t missing = sizes.size() - shape.size();
      for (size_t dim = 0; dim < shape.size(); ++dim) layout[missing + dim] = shape[dim] > 1 ? own[dim] : 0;
    } else if (shape.size() == sizes.size() && passesOnFormat(op, opClass)) {
      const MemoryFormat format = suggestedFormat(shape, own);
      if (format != MemoryFormat::Contiguous) return formatStrides(sizes, format);
    }
  }
  return elementwiseStrides(sizes, layouts);
}

Operand Aliases::current(const Operand& operand) {
  if (operand.isTensor()) {
    View* view = find(operand.tensor());
    return view != nullptr ? refresh(*view) : operand;
  }
  if (!operand.isList() || std::ranges::all_of(operand.list(), &Operand::isNumber)) return operand;
  Operand::List items;
  for (const Operand& item : operand.list()) items.push_back(current(item));
  return items;
}

StageRef Aliases::latestOfBase(const StageRef& tensor) const {
  const View* view = find(tensor);
  return view != nullptr ? view->base->latest : tensor;
}

const StageRef& Aliases::refresh(View& view) {
  const Base& base = *view.base;
  const size_t missed = base.writes.size() - view.version;
  const auto misses = [&](const Region& region) { return isOutsideOf(view.map, region); };
  if (missed <= kMaxWritesExamined &&
      std::all_of(base.writes.end() - static_cast<ptrdiff_t>(missed), base.writes.end(), misses)) {
    view.version = base.writes.size();
  } else if (view.stage.shape() == base.latest.shape() && view.map == variables(view.stage.shape()) &&
             find(base.latest) == nullptr) {
    setStage(view, base.latest);
  } else {
    setStage(view, remap(base.latest, view.stage.shape(), [&](const Indices&) { return view.map; }));
  }
  return view.stage;
}

StageRef Aliases::write(const StageRef& tensor, StageRef value, bool uniform) {
  View& view = viewOf(tensor);
  Base& base = *view.base;
  if (&*value == &*refresh(view) || tensor.numel() == 0) return base.latest;
  if (base.first->kind == Stage::Kind::Constant) fail("cannot write to a constant; clone it first");
  writtenDomain(base.latest.shape(), base.strides, false);
  const Shape domain = writtenDomain(tensor.shape(), view.strides, uniform);
  if (find(value) != nullptr || value->kind == Stage::Kind::Input || value->kind == Stage::Kind::Constant) {
    value = copyOf(value);
  }

  Region& region = base.writes.emplace_back();
  for (const Index& index : view.map) region.push_back(index.range());
  if (tensor.shape() == base.latest.shape() && view.map == variables(tensor.shape())) {
    base.latest = value;
  } else if (value->kind == Stage::Kind::Update && value->base == view.stage.stage()) {
    // A scatter into a view goes straight to the base, so that it costs only what it writes. The view is
    // left stale, and reads the new version if it is used again.
    base.latest = update(
        base.latest, value->domain, [&](const Indices&) { return substitute(view.map, value->target); },
        [&](const Indices&) { return value->body; }, value->accumulate, value->combine);
    return base.latest;
  } else {
    base.latest = update(
        base.latest, domain, [&](const Indices& position) { return substitute(view.map, position); },
        [&](const Indices& position) { return value.load(position); });
  }
  setStage(view, value);
  return base.latest;
}

void Aliases::rebind(const StageRef& tensor, const StageRef& view) {
  View& changed = viewOf(tensor);
  changed = viewOf(view);
  handles_[&*view].view = &changed;
}

std::vector<WriteBack> Aliases::writeBacks() const {
  std::vector<WriteBack> result;
  for (const Base& base : bases_) {
    if (base.first->kind == Stage::Kind::Input && !base.writes.empty())
      result.push_back({base.first, base.latest});
  }
  return result;
}

}  // namespace frit
