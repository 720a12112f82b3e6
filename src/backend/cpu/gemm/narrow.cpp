#include "backend/cpu/gemm/narrow.h"

#include <algorithm>

#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/gemm/gemm_step.h"
#include "backend/cpu/threads.h"
#include "contraction/integers.h"

namespace frit::cpu {
namespace {

/// With so few rows, vectors keep up with memory. AMX would fill its tiles with nothing.
constexpr int64_t kStreamingRows = 2;
/// Without instructions for narrow numbers, they pay only while memory is the limit.
constexpr int64_t kPlainRows = 6;
/// Smaller matrices would be mostly padding, and smaller products mostly set-up.
constexpr int64_t kMinNarrowSide = 16;
constexpr int64_t kMinNarrowProducts = 1 << 14;
/// Weights that are not constant are rounded on every call, which takes so many rows to repay.
constexpr int64_t kMinRowsToRound = 16;
/// Bytes fill a unit from this depth on. Up to the other, their sums fit 32 bits, and a column's fits a
/// float.
constexpr int64_t kMinByteDepth = 64;
constexpr int64_t kMaxByteDepth = 1 << 15;
/// The rows of a tile, and its sums, share the second-level cache with the weights that pass through.
constexpr int64_t kMaxNarrowRows = 256;
constexpr int64_t kNarrowSums = 1 << 14;
/// With so many columns, as a vocabulary has, levelling the rows takes no time to speak of.
constexpr int64_t kMinLevelledColumns = 4096;
/// So many columns are a vocabulary. No later layer averages out the errors of its logits, so it keeps 8
/// bits.
constexpr int64_t kMinVocabulary = 30000;

struct EncodingNames {
  const char* hole;
  const char* onVectors;
  const char* onTiles;
};

const EncodingNames& namesOf(Encoding encoding) {
  static constexpr std::array<EncodingNames, 5> kNames{{{"Pairs", "gemm, bf16", "gemm, bf16, AMX"},
                                                        {"Bytes", "gemm, int8", "gemm, int8, AMX"},
                                                        {"Nibbles", "gemm, int4", "gemm, int4, AMX"},
                                                        {"Integers", "gemm, integers", "gemm, integers, AMX"},
                                                        {"Blocks", "gemm, int4 blocks", nullptr}}};
  return kNames.at(static_cast<size_t>(encoding) - 1);
}

bool holdsBf16(const Factor& factor) {
  if (!factor.prologue) return factor.dtype == DType::BFloat16;
  const Kernel& code = factor.prologue->code;
  const Instruction& value = code[code.back().operands[2]];
  return value.op == Op::Cast && code[value.operands[0]].dtype == DType::BFloat16;
}

/// A convolution may have the shape of a matrix product, so only the op that it came from tells.
bool isFromConvolution(const Product& product, const BackendJob& job) {
  const FusedKernel& epilogue = product.epilogue;
  return std::ranges::any_of(epilogue.code, [&](const Instruction& each) {
    if (each.op != Op::Load || each.slot + 1 != std::ssize(epilogue.forms) || each.origin < 0) return false;
    const std::string& op = job.origins[each.origin].op;
    return op.find("conv") != std::string::npos || op.find("Conv") != std::string::npos;
  });
}

Encoding permittedEncoding(const Product& product, const PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const Precision precision = writer.job.precision;
  const int64_t depth = product.count(product.depth);
  const bool fitsBytes = depth >= kMinByteDepth && depth <= kMaxByteDepth;
  if (right.prologue && holdsCentredBytes(product, right, writer.job.schedule) &&
      holdsCentredBytes(product, left, writer.job.schedule))
    return depth <= kMaxByteDepth ? Encoding::Integers : Encoding::None;
  const bool arePairs = holdsBf16(left) && holdsBf16(right);
  if (fitsBytes && isConstant(right, writer.job.schedule) && !isFromConvolution(product, writer.job)) {
    // Weights that came as integers are not quantized again.
    if (isFloating(right.dtype) && precision >= Precision::Int8)
      return precision == Precision::Int8 || product.count(right.axes) >= kMinVocabulary ? Encoding::Bytes
                                                                                         : Encoding::Nibbles;
    const auto kept = isFloating(right.dtype) || arePairs ? std::nullopt : asScaledIntegers(product, right);
    // Rows beside bytes would lose bits that `exact` has always kept. Nibbles are too slow to widen on each
    // call.
    if (kept && kept->areNibbles) return Encoding::Blocks;
    if (kept && precision >= Precision::Bf16) return Encoding::Bytes;
  }
  return precision >= Precision::Bf16 || arePairs ? Encoding::Pairs : Encoding::None;
}

/// Puts constant weights on the right. False if the other factor has many rows that are slow to gather.
bool orientNarrow(Product& product, const PlanWriter& writer) {
  auto& [left, right] = product.factors;
  const Schedule& schedule = writer.job.schedule;
  if (isConstant(left, schedule) == isConstant(right, schedule)) orient(product, writer);
  if (isConstant(left, schedule) && !isConstant(right, schedule)) std::swap(left, right);
  const PackMethod method = packMethod(product, left, true, writer.lanes(product.dtype));
  // Floats would round the sums of integers, so those take a narrow core whatever it costs.
  return product.count(left.axes) <= kPlainRows || left.prologue ||
         permittedEncoding(product, writer) == Encoding::Integers || method == PackMethod::Transposed ||
         (method == PackMethod::Consecutive &&
          Runs(product, left.form, product.depth).length >= run::kMinRun);
}

bool hasAmx(const HostTarget& target) { return target.has("__AMX_BF16__") || target.has("__AMXBF16__"); }
bool hasPairs(const HostTarget& target) { return target.has("__AVX512BF16__") && !hasAmx(target); }
bool hasQuads(const HostTarget& target) {
  return target.has("__AVX512VNNI__") || target.has("__AVXVNNI__") || target.has("__ARM_FEATURE_DOTPROD");
}

/// Whether the ordinary core could read the rows where they lie, if they were stored as `wordElement` says.
bool suitsWords(const Product& product, Encoding encoding, int64_t rows, const PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int64_t run = runOfRows(product, left);
  if (rows <= kTileRows || run == 0 || hasAmx(writer.target)) return false;
  if (encoding == Encoding::Pairs) return hasPairs(writer.target);
  return encoding == Encoding::Integers && run % 4 == 0 &&
         product.count(product.depth) <= deepestWords(product, encoding) &&
         holdsSignedBytes(right, writer.job.schedule);
}

DType wordElement(Encoding encoding) { return encoding == Encoding::Pairs ? DType::BFloat16 : DType::UInt8; }

/// Threads that share out the rows each read all the weights, and otherwise each encodes all the rows.
void cutTiles(run::Product& step, const Product& product, const run::Core& core, int threads) {
  const int64_t rows = product.count(product.factors[0].axes),
                columns = product.count(product.factors[1].axes);
  const int64_t depth = product.count(product.depth), matrices = product.count(product.batch);
  const int64_t rowBytes =
      unitsOf(core.narrow.encoding, depth) * kUnitWords * core.elementBytes * (core.narrow.remainders + 1);
  const int64_t height = std::clamp<int64_t>(keptBytes() / rowBytes / (2 * kUnitRows) * 2 * kUnitRows,
                                             2 * kUnitRows, kMaxNarrowRows);
  step.down = ceilDivide(rows, height);
  const bool sharesRows =
      rows * depth * core.elementBytes >= columns * core.columnBytes(depth) || step.down >= threads;
  while (sharesRows && matrices * step.down % threads != 0 && step.down < ceilDivide(rows, core.rowUnit))
    ++step.down;
  const int64_t width =
      roundUp(kNarrowSums / roundUp(ceilDivide(rows, step.down), core.rowUnit), core.columnUnit());
  step.across = ceilDivide(columns, width);
  while (matrices * step.down * step.across % threads != 0 &&
         step.across < ceilDivide(columns, core.columnUnit()))
    ++step.across;
}

}  // namespace

bool multipliesPairs(const HostTarget& target) { return hasPairs(target) || hasTiles(target); }

std::optional<run::Core> chooseNarrowCore(const Product& product, int64_t rows, const PlanWriter& writer) {
  const Factor& right = product.factors[1];
  const int64_t depth = product.count(product.depth), columns = product.count(right.axes);
  if (product.dtype != DType::Float32 || std::min(depth, columns) < kMinNarrowSide ||
      rows * depth * columns < kMinNarrowProducts)
    return {};
  const Encoding encoding = permittedEncoding(product, writer);
  const bool isWeight = isConstant(right, writer.job.schedule);
  if (encoding == Encoding::None || (!isWeight && rows < kMinRowsToRound)) return {};
  // Rounding floats gains nothing where the depth does not fill a unit.
  if (encoding == Encoding::Pairs && depth < stepsOfUnit(encoding) && right.dtype == product.dtype) return {};
  const bool onTiles = rows > kStreamingRows && encoding != Encoding::Blocks && hasTiles(writer.target);
  const bool keepsIntegers =
      (encoding == Encoding::Bytes || encoding == Encoding::Blocks) && !isFloating(right.dtype);
  // Beside those, rows have the bits that the precision asks for: 24, 16 or 8.
  const Precision precision = writer.job.precision;
  const int64_t remainders = !keepsIntegers || precision >= Precision::Int8 ? 0
                             : precision == Precision::Bf16                 ? 1
                                                                            : 2;
  if (remainders > 0 && !hasQuads(writer.target) && rows > kPlainRows) return {};
  if (encoding == Encoding::Pairs && !onTiles && !hasPairs(writer.target) && rows > kPlainRows) return {};
  const bool inPlace =
      product.factors[0].dtype == wordElement(encoding) && suitsWords(product, encoding, rows, writer);
  const int64_t lanes = writer.lanes(product.dtype);
  return run::Core{.lanes = lanes,
                   .panelWidth = tileVectors(writer.target.vectorRegisters) * lanes,
                   .rowUnit = onTiles ? kUnitRows : kTileRows,
                   .stripRows = inPlace ? kStripRows : kMaxNarrowRows,
                   .elementBytes = elementSize(product.dtype),
                   .depthUnit = stepsOfUnit(encoding),
                   .narrow = {.encoding = encoding,
                              .onTiles = onTiles ? 1 : 0,
                              .inPlace = inPlace ? 1 : 0,
                              .keepsIntegers = keepsIntegers ? 1 : 0,
                              .remainders = remainders}};
}

std::optional<DType> preferredRowType(const Product& product, int64_t rows, const PlanWriter& writer) {
  const std::optional<run::Core> core = chooseNarrowCore(product, rows, writer);
  if (!core || !suitsWords(product, core->narrow.encoding, rows, writer)) return {};
  return wordElement(core->narrow.encoding);
}

void requestEncoder(run::Core& core, const Product& product, bool isPacked, PlanWriter& writer) {
  core.narrow.encode = gemmKernel("narrow/encode.cpp", {{"encoding", namesOf(core.narrow.encoding).hole}},
                                  writer, {"narrow/bands.h"});
  if (!isPacked)
    core.narrow.plainAt = writer.scratch(product.count(product.depth) * core.panelWidth * core.elementBytes);
}

run::Gemm describeNarrowGemm(const Product& product, run::Core core, int64_t rows, int64_t columns,
                             bool isPacked, PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int64_t depth = product.count(product.depth), run = runInPlace(product, left);
  const bool packsLeft = run == 0 || depth / run > run::kMaxNarrowRuns;
  run::Narrow& narrow = core.narrow;
  const std::string encoding = namesOf(narrow.encoding).hole;
  const bool widens = (narrow.encoding == Encoding::Bytes || narrow.encoding == Encoding::Nibbles) &&
                      narrow.onTiles == 0 && narrow.remainders == 0 &&
                      product.count(left.axes) > kPlainRows && !hasQuads(writer.target);
  requestEncoder(core, product, isPacked, writer);
  narrow.multiply =
      narrow.onTiles != 0
          ? gemmKernel("narrow/tiles.cpp", {{"encoding", encoding}}, writer, {"narrow/bands.h", "isa/amx.h"})
          : gemmKernel(narrow.encoding == Encoding::Blocks ? "narrow/blocks.cpp" : "narrow/vectors.cpp",
                       {{"encoding", encoding},
                        {"vectors", std::to_string(core.panelWidth / core.lanes)},
                        {"widens", widens ? "true" : "false"}},
                       writer, {"narrow/bands.h"});

  const int64_t encodedRows =
      roundUp(narrow.encoding == Encoding::Pairs ? rows : std::max<int64_t>(narrow.remainders + 1, 2) * rows,
              kUnitRows);
  const int64_t words = unitsOf(narrow.encoding, depth) * kUnitWords, bytes = core.elementBytes;
  if (packsLeft) narrow.packedAt = writer.scratch(kUnitRows * run::Narrow::packedStride(depth) * bytes);
  narrow.roomAt = writer.scratch((depth + core.depthUnit) * bytes);
  narrow.rowsAt = writer.scratch(sizeof(EncodedRows));
  narrow.tilesAt = writer.scratch(encodedRows * words * bytes);
  narrow.scalesAt = writer.scratch(encodedRows * sizeof(RowScale));
  // For bands that are decoded or widened, then widened rows with their scales; on AMX, for sums of bytes.
  const int64_t lines = linesOfHeader(narrow.encoding) + (widens ? 2 : 1) * words;
  int64_t room = widens || narrow.encoding == Encoding::Nibbles ? lines * core.panelWidth * bytes : 0;
  if (widens) room += roundUp(rows, kUnitRows) * (2 * words * bytes + static_cast<int64_t>(sizeof(RowScale)));
  if (narrow.onTiles != 0) room = (kMaxBlockUnits * kUnitWords + encodedRows) * 2 * core.lanes * bytes;
  narrow.scratchAt = writer.scratch(room);

  run::Gemm gemm{.core = core,
                 .left = describeMatrix(product, left, packsLeft ? Packs::Rows : Packs::Nothing, writer),
                 .right = isPacked ? run::Matrix{} : describeMatrix(product, right, Packs::Lines, writer),
                 .batches = product.count(product.batch),
                 .rows = product.count(left.axes),
                 .columns = product.count(right.axes),
                 .depth = depth,
                 .tileRows = rows,
                 .tileColumns = columns,
                 .blockDepth = depth};
  gemm.epilogue = describeEpilogue(product, rows, columns, gemm.sumStride(), writer);
  gemm.sumsAt = writer.scratch(roundUp(rows, kUnitRows) * gemm.sumStride() * bytes);
  return gemm;
}

std::optional<Method> addNarrowSteps(Product product, PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  if (!guardsFit(product) || !orientNarrow(product, writer)) return {};
  const int64_t rows = product.count(left.axes), columns = product.count(right.axes);
  const std::optional<run::Core> core = chooseNarrowCore(product, rows, writer);
  if (!core) return {};
  const bool isWeight = isConstant(right, writer.job.schedule);
  const bool parallel =
      numel(product.extents) >= (rows > kStreamingRows ? 4 * kMinParallelProducts : kMinParallelProducts / 4);
  run::Product step{.byRows = true};
  const int threads = parallel ? threadCount() : 1;
  if (core->narrow.inPlace != 0) {
    step = describeProduct(product, *core, true, threads, writer);
  } else {
    cutTiles(step, product, *core, threads);
    const auto longest = [](int64_t extent, int64_t unit, int64_t parts) {
      return ceilDivide(ceilDivide(extent, unit), parts) * unit;
    };
    step.gemm = describeNarrowGemm(product, *core, std::min(rows, longest(rows, core->rowUnit, step.down)),
                                   longest(columns, core->columnUnit(), step.across), true, writer);
  }
  const bool isRounded =
      core->narrow.encoding == Encoding::Bytes || core->narrow.encoding == Encoding::Nibbles;
  if (isRounded && core->narrow.keepsIntegers == 0 && columns >= kMinLevelledColumns && product.batch.empty())
    step.gemm.core.narrow.levels = prepareLevels(product, *core, writer);
  step.panels = preparePanels(product, {.core = step.gemm.core}, isWeight, writer);
  writer.addStep(run::Step::Product, step, {0, step.gemm.batches * step.down * step.across}, parallel);
  if (isWeight && rows > 1) linkToPredecessor(writer.plan);
  const EncodingNames& names = namesOf(core->narrow.encoding);
  return Method{core->narrow.onTiles != 0 ? names.onTiles : names.onVectors,
                isWeight ? "its weights are packed once" : nullptr, "cpu::gemm"};
}

}  // namespace frit::cpu
