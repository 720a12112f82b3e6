#include "backend/cpu/gemm/core.h"

#include "backend/cpu/machine.h"
#include "emit/printer.h"

namespace frit::cpu {
namespace {

/// AMX splits the right matrix anew for each strip, so it takes many rows.
constexpr int64_t kTileStripRows = 256;
/// AMX's tiles have 16 rows and columns, and 32 steps.
constexpr int64_t kTileSide = 16;
constexpr int64_t kTileDepth = 32;
/// A float is three planes of two bytes, and a product six pairs of planes.
constexpr int64_t kSplitBytes = 6;
constexpr double kPairs = 6;
/// The cycles that were measured for one product of multiply-adds, and of one pair of planes on AMX; for
/// splitting one element; for storing one sum; and for starting AMX.
constexpr double kFmaCycles = 1.0 / 28;
constexpr double kPairCycles = 1.0 / 380;
constexpr double kSplitCycles = 0.3;
constexpr double kSumCycles = 0.35;
constexpr double kStartCycles = 500;

bool tilesPay(int64_t rows, int64_t depth, int64_t columns) {
  const auto sums = static_cast<double>(roundUp(rows, kTileSide) * roundUp(columns, kTileSide));
  const auto steps = static_cast<double>(roundUp(depth, kTileDepth));
  const double onTiles = sums * (steps * kPairCycles * kPairs + kSumCycles) +
                         static_cast<double>(rows + columns) * steps * kSplitCycles + kStartCycles;
  return onTiles <
         static_cast<double>(rows * roundUp(columns, kTileSide)) * static_cast<double>(depth) * kFmaCycles;
}

}  // namespace

bool hasTiles(const HostTarget& target) {
  if (target.isa != "avx512" || !(target.has("__AMX_BF16__") || target.has("__AMXBF16__"))) return false;
  return machine().permitsTiles;
}

run::Core chooseCore(const Product& product, int64_t rows, int64_t depth, int64_t columns,
                     const PlanWriter& writer) {
  const int64_t lanes = writer.lanes(product.dtype);
  run::Core core{.lanes = lanes,
                 .panelWidth = tileVectors(writer.target.vectorRegisters) * lanes,
                 .rowUnit = kTileRows,
                 .stripRows = kStripRows,
                 .elementBytes = elementSize(product.dtype)};
  if (product.dtype == DType::Float32 && columns > 1 && tilesPay(rows, depth, columns) &&
      hasTiles(writer.target)) {
    core.rowUnit = kTileSide;
    core.stripRows = kTileStripRows;
    core.depthUnit = kTileDepth;
    core.maxDepth = kMaxTileDepth;
  }
  return core;
}

void requestCore(run::Core& core, const Product& product, int64_t rows, bool dots, PlanWriter& writer) {
  if (isOnTiles(core)) {
    core.multiply = gemmKernel("tiles.cpp", {}, writer, {"isa/amx.h"});
    core.scratchAt =
        writer.scratch((roundUp(rows, 2 * kTileSide) + 4 * kTileSide) * core.maxDepth * kSplitBytes);
  } else {
    const DType element = core.narrow ? product.factors[0].dtype : product.dtype;
    const bool isOneColumn = dots && product.factors[1].axes.empty();
    core.multiply = gemmKernel(dots ? "dots.cpp" : "multiply.cpp",
                               {{"element", elementType(element)},
                                {"type", elementType(product.dtype)},
                                {"columns", isOneColumn ? "1" : "4"},
                                {"vectors", std::to_string(core.panelWidth / core.lanes)}},
                               writer, {"isa/dots.h", "gemm/finish.h"});
    core.finishes = !dots;
  }
}

}  // namespace frit::cpu
