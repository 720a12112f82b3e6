#include "backend/cpu/gemm/matrix.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

/// What a prologue is tuned for: about one block of a panel, or one strip of rows.
constexpr int64_t kPrologueRows = 128;
constexpr int64_t kPrologueColumns = 256;

run::MatrixIndex describeIndex(const Product& product, const std::vector<Form>& forms, const AxisList& axes,
                               PlanWriter& writer) {
  const Runs runs(product, forms[0], axes);
  const int64_t count = product.count(axes);
  return {describeDigits(product.extents, axes, forms, {}, writer), runs.step, runs.length,
          runs.length == count ? 1 : count / product.extents[axes.front()]};
}

}  // namespace

Runs::Runs(const Product& product, const Form& form, const AxisList& axes)
    : step(axes.empty() ? 0 : form.strides[axes.back()]) {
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

int64_t runInPlace(const Product& product, const Factor& factor) {
  return factor.dtype == product.dtype ? runOfRows(product, factor) : 0;
}

int64_t runOfRows(const Product& product, const Factor& factor) {
  if (factor.prologue) return 0;
  int64_t length = 1;
  for (auto axis = product.depth.rbegin(); axis != product.depth.rend(); ++axis) {
    if (factor.form.strides[*axis] != length || isGuardedAlong(factor.guards, *axis)) break;
    length *= product.extents[*axis];
  }
  return length >= std::min(run::kMinRun, product.count(product.depth)) ? length : 0;
}

bool hasEvenLines(const Product& product, const Factor& factor) {
  const Runs line(product, factor.form, factor.axes), lines(product, factor.form, product.depth);
  return factor.dtype == product.dtype && !factor.prologue && factor.guards.empty() && line.step == 1 &&
         line.length == product.count(factor.axes) && lines.step != 0 &&
         lines.length == product.count(product.depth);
}

bool isConstant(const Factor& factor, const Schedule& schedule) {
  const auto isFixed = [&](const Form& form) {
    return form.buffer < 0 || schedule.buffers[form.buffer].tensor;
  };
  if (factor.form.buffer < 0 || !isFixed(factor.form) || !factor.guards.empty()) return false;
  return !factor.prologue ||
         (std::ranges::all_of(factor.prologue->forms, isFixed) && factor.prologue->failures.empty());
}

int64_t gemmKernel(const char* file, std::vector<std::pair<std::string_view, std::string>> holes,
                   PlanWriter& writer, std::vector<const char*> preludes) {
  std::string key = file;
  for (const auto& [name, text] : holes) key += " " + text;
  return writer.kernel(digestOf(key), [file, preludes = std::move(preludes), holes = std::move(holes)] {
    KernelSource source{
        .text = fillTemplate(fmt::format("cpu/{}{}", std::strchr(file, '/') != nullptr ? "" : "gemm/", file),
                             holes)};
    for (const char* prelude : {"loops.h", "strided.h", "gemm/blocks.h"})
      addPrelude("cpu", prelude, source.preludes);
    for (const char* prelude : preludes) addPrelude("cpu", prelude, source.preludes);
    return source;
  });
}

run::Matrix describeMatrix(const Product& product, const Factor& factor, Packs packs, PlanWriter& writer) {
  std::vector<Form> forms{factor.form};
  std::vector<run::GuardField> fields;
  int64_t outside = 0;
  for (const Form& guard : factor.guards) {
    forms.push_back(guard);
    int64_t least = 0;
    for (const int axis : product.depth)
      least += std::min<int64_t>(guard.strides[axis], 0) * (product.extents[axis] - 1);
    const int64_t top = int64_t{1} << (guardBits(product, guard) - 1);
    fields.push_back(
        {static_cast<int64_t>(std::bit_width<uint64_t>(outside)), top, top + guard.offset + least, -least});
    outside |= top << fields.back().shift;
  }
  const Buffer& buffer = writer.buffer(factor.form);
  run::Matrix matrix{.place = writer.place(factor.form, factor.dtype),
                     .elementBytes = elementSize(factor.dtype),
                     .packedBytes = elementSize(product.dtype),
                     .batch = describeDigits(product.extents, product.batch, {factor.form}, {}, writer),
                     .own = describeIndex(product, forms, factor.axes, writer),
                     .depth = describeIndex(product, forms, product.depth, writer),
                     .guards = writer.list(fields),
                     .outside = outside,
                     .isLarge = !writer.isBand(factor.form) && buffer.bytes() >= kMinFetchedBytes};
  if (packs == Packs::Nothing) return matrix;
  if (factor.prologue) {
    TileLayout layout{product.batch, factor.axes,      product.depth,
                      kPrologueRows, kPrologueColumns, kPrologueColumns};
    if (packs == Packs::Lines) std::swap(layout.rows, layout.columns);
    const run::TileKernel prologue = describeTileKernel(*factor.prologue, layout, writer);
    matrix.prologue = writer.list(&prologue, 1);
    return matrix;
  }
  constexpr std::array kCalls{"packRuns<1>(p)", "packRuns<2>(p)", "packTransposed(p, Indices<W>{})",
                              "packElements(p)"};
  const PackMethod method = packMethod(product, factor, packs == Packs::Rows, writer.lanes(product.dtype));
  matrix.pack = gemmKernel("pack.cpp",
                           {{"element", elementType(factor.dtype)},
                            {"type", elementType(product.dtype)},
                            {"vectors", std::to_string(tileVectors(writer.target.vectorRegisters))},
                            {"method", kCalls.at(static_cast<size_t>(method))}},
                           writer);
  return matrix;
}

}  // namespace frit::cpu
