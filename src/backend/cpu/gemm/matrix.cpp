#include "backend/cpu/gemm/matrix.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/loops/loop_step.h"
#include "base/error.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

/// The value of a form, less its offset, at each position of some axes.
std::vector<int64_t> tabulate(const Product& product, const Form& form, const AxisList& axes) {
  std::vector<int64_t> values(product.count(axes));
  int64_t filled = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t period = filled;
    for (; filled < period * product.extents[*axis]; ++filled)
      values[filled] = values[filled - period] + form.strides[*axis];
  }
  return values;
}

}  // namespace

Runs::Runs(const Product& product, const Form& form, const AxisList& axes) : step(form.strides[axes.back()]) {
  for (auto axis = axes.rbegin(); axis != axes.rend() && form.strides[*axis] == step * length; ++axis)
    length *= product.extents[*axis];
}

PackMethod packMethod(const Product& product, const Factor& factor, bool lanesAlongDepth, int lanes) {
  const Runs across(product, factor.form, lanesAlongDepth ? product.depth : factor.axes);
  const Runs down(product, factor.form, lanesAlongDepth ? factor.axes : product.depth);
  if (across.step == 1) return PackMethod::Consecutive;
  if (down.step == 1 && down.length >= lanes && factor.guards.empty()) return PackMethod::Transposed;
  return across.step == 2 ? PackMethod::EveryOther : PackMethod::Elements;
}

bool isReadableInPlace(const Product& product, const Factor& factor) {
  const Runs runs(product, factor.form, product.depth);
  return factor.dtype == product.dtype && factor.guards.empty() && runs.step == 1 &&
         runs.length == product.count(product.depth);
}

bool hasEvenLines(const Product& product, const Factor& factor) {
  const Runs line(product, factor.form, factor.axes);
  return factor.dtype == product.dtype && factor.guards.empty() && line.step == 1 &&
         line.length == product.count(factor.axes) &&
         Runs(product, factor.form, product.depth).length == product.count(product.depth);
}

KernelSource gemmSource(std::string text) {
  KernelSource source{.text = std::move(text)};
  addPrelude("cpu", "loops.h", source.preludes);
  addPrelude("cpu", "strided.h", source.preludes);
  addPrelude("cpu", "gemm/blocks.h", source.preludes);
  return source;
}

Matrix::Matrix(const Product& product, const Factor& factor, const Schedule& schedule)
    : dtype_(factor.dtype),
      slot_(slotOf(schedule, factor.form, factor.dtype)),
      isLarge_(schedule.buffers[factor.form.buffer].kind != Buffer::Kind::Band &&
               schedule.buffers[factor.form.buffer].bytes() >= kMinFetchedBytes),
      batchOffsets_(tabulate(product, factor.form, product.batch)),
      own_(product, factor.form, factor.axes),
      depth_(product, factor.form, product.depth) {
  for (const Form& guard : factor.guards) addGuard(product, factor, guard);
}

// Each guard gets a field of bits in both tables, such that adding the two carries into the field's top bit
// exactly where the guard fails. One addition then tests all guards.
void Matrix::addGuard(const Product& product, const Factor& factor, const Form& guard) {
  const auto shift = static_cast<int>(std::bit_width(outside_));
  const int64_t top = int64_t{1} << (guardBits(product, guard) - 1);
  const std::vector<int64_t> own = tabulate(product, guard, factor.axes);
  const std::vector<int64_t> depth = tabulate(product, guard, product.depth);
  const int64_t least = std::ranges::min(depth);
  own_.guards.resize(own.size());
  depth_.guards.resize(depth.size());
  for (size_t k = 0; k < own.size(); ++k)
    own_.guards[k] |= std::clamp<int64_t>(top + guard.offset + least + own[k], 0, top) << shift;
  for (size_t k = 0; k < depth.size(); ++k) depth_.guards[k] |= (depth[k] - least) << shift;
  outside_ |= top << shift;
}

void Matrix::requestPacking(PackMethod method, StepContext& context) {
  constexpr std::array kCalls{"packRuns<1>(p)", "packRuns<2>(p)", "packTransposed(p, Indices<W>{})",
                              "packElements(p)"};
  const char* call = kCalls.at(static_cast<size_t>(method));
  const auto print = [call, dtype = dtype_, vectors = tileVectors(context.target.vectorRegisters)] {
    return gemmSource(fillTemplate("cpu/gemm/pack.cpp", {{"element", elementType(dtype)},
                                                         {"type", elementType(computeType(dtype))},
                                                         {"vectors", std::to_string(vectors)},
                                                         {"method", call}}));
  };
  context.requests.push_back({digestOf(fmt::format("{} {}", call, name(dtype_))), print, &pack_});
}

Matrix::Table::Table(const Product& product, const Form& form, const AxisList& axes)
    : runs(product, form, axes),
      offsets(tabulate(product, form, axes)),
      inner(runs.length == std::ssize(offsets) ? 1 : std::ssize(offsets) / product.extents[axes.front()]) {}

Positions Matrix::Table::slice(Range range) const {
  return {.count = range.size(),
          .offsets = &offsets[range.begin],
          .guards = guards.empty() ? nullptr : &guards[range.begin],
          .run = runs.length,
          .phase = range.begin % runs.length};
}

void Matrix::pack(const Packing& packing) const { reinterpret_cast<PackFunction*>(pack_.get())(packing); }

void Matrix::packPanels(const char* start, Range own, Range depth, int64_t width, void* to) const {
  pack({start, depth_.slice(depth), own_.slice(own), outside_, to, width, depth.size() * width});
}

void Matrix::packRows(const char* start, Range own, Range depth, int64_t stride, void* to) const {
  pack({start, own_.slice(own), depth_.slice(depth), outside_, to, stride, 0});
}

// A strip runs along the index with the smaller step. The other index makes one for each step of its
// outermost axis, which for an image is a channel with all its taps.
void Matrix::listBlock(const char* start, Range own, Range depth, FetchList& list) const {
  constexpr int64_t kMaxGap = 1024;
  constexpr int64_t kMaxWaste = 8;
  if (!isLarge_) return;
  const bool alongOwn = own_.runs.step == 1 || own_.runs.step == 2 || depth_.runs.step != 1;
  const Table& inner = alongOwn ? own_ : depth_;
  const std::vector<int64_t>& along = inner.offsets;
  const Table& across = alongOwn ? depth_ : own_;
  const Range run = alongOwn ? own : depth;
  const Range lines = alongOwn ? depth : own;
  const int64_t top = lines.begin / across.inner * across.inner;
  const int64_t count = ceilDivide(lines.end - top, across.inner);
  const int64_t stride = count > 1 ? across.offsets[across.inner] : 0;
  const int64_t bytes = elementSize(dtype_);
  const auto runEnd = [&](int64_t position) {
    return std::min(roundUp(position + 1, inner.runs.length), run.end);
  };
  for (int64_t first = run.begin, end = 0; first < run.end; first = end) {
    end = runEnd(first);
    while (end < run.end && std::abs(along[end] - along[end - 1]) <= kMaxGap) end = runEnd(end);
    const int64_t length = along[end - 1] - along[first] + across.offsets[across.inner - 1] + 1;
    if (length <= 0 || length * count > kMaxWaste * (end - first) * lines.size()) return;
    list.add({start + (along[first] + across.offsets[top]) * bytes, stride * bytes, count, length * bytes});
  }
}

const char* Matrix::start(char* const* bases, int64_t batch) const {
  const intptr_t base = reinterpret_cast<intptr_t>(bases[slot_.base]);
  return reinterpret_cast<const char*>(base + slot_.offset + batchOffsets_[batch] * elementSize(dtype_));
}

}  // namespace frit::cpu
