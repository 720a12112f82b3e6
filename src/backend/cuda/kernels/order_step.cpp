#include <algorithm>
#include <array>
#include <bit>

#include "backend/cuda/kernels/body.h"
#include "backend/cuda/kernels/loops.h"
#include "backend/cuda/kernels/steps.h"
#include "base/counters.h"
#include "emit/templates.h"

namespace frit::cuda {
namespace {

/// The keys that a block sorts in shared memory: two pairs for each thread, in at most 10 KiB.
constexpr int64_t kOrderTile = int64_t{4} * kBlockThreads;

/// The sorted runs of one row.
struct SortedRuns {
  int64_t count;
  int64_t length;
};

class OrderStep : public Step {
 public:
  OrderStep(const FusedKernel& kernel, const Form& keys, StepContext& context)
      : kernel_(kernel), keys_(keys), dtype_(kernel.code[0].dtype) {
    const int64_t rows = kernel.parallelSize();
    const auto span = std::min<int64_t>(std::bit_ceil<uint64_t>(width()), kOrderTile);
    std::vector<SortedRuns> runs{{ceilDivide(width(), span), std::min(span, wanted())}};
    int64_t entries = 0;
    for (SortedRuns last = runs[0]; last.count > 1; runs.push_back(last)) {
      entries = std::max(entries, rows * last.count * last.length);
      last = {ceilDivide(last.count, 2), std::min(2 * last.length, wanted())};
    }
    // The passes take turns with two arrays of keys and positions.
    const auto scratch = [&] {
      return context.addressOf(context.addScratch(entries * 2 * elementSize(dtype_)));
    };
    const std::array arrays{scratch(), scratch()};

    for (size_t pass = 0; pass < runs.size(); ++pass) {
      const SortedRuns read = pass == 0 ? SortedRuns{runs[0].count, span} : runs[pass - 1];
      const int64_t items = rows * runs[pass].count * read.length * (pass == 0 ? 1 : 2);
      const int64_t blocks = ceilDivide(items, pass == 0 ? kOrderTile : kBlockThreads);
      if (blocks > INT32_MAX) fail("sorting {} rows needs more blocks than CUDA allows", rows);
      Params& params = passes_.emplace_back(Params(), static_cast<unsigned>(blocks)).first;
      params.number("int", "merges", pass > 0 ? 1 : 0);
      params.number("i64", "items", items);
      params.number("i64", "runsRead", read.count);
      params.divisor("lengthRead", read.length, true);
      params.divisor("runs", runs[pass].count, true);
      params.number("i64", "length", runs[pass].length);
      params.pointer("const Entry", "from", arrays[(pass + 1) % 2]);
      params.pointer("Entry", "to", arrays[pass % 2]);
      const std::string offsets = describeRows(params, context);
      if (pass == 0) context.requests.push_back({print(params, offsets), &function_});
    }
  }

  void run(const uintptr_t* bases, CUstream stream) const override {
    static Counter& launched = counter("kernels_launched");
    ++launched;
    std::array<int64_t, kMaxParamWords> words;
    for (const auto& [params, blocks] : passes_) {
      params.fill(bases, words.data());
      launch(function_, {{blocks, 1, 1}, {kBlockThreads, 1, 1}}, words.data(), stream);
    }
  }

 private:
  // See fuse/routine.h.
  int64_t width() const { return kernel_.parameters[1].integer(); }
  int64_t wanted() const { return kernel_.parameters[3].integer(); }
  int64_t isDescending() const { return kernel_.parameters[4].integer(); }

  /// Adds the fields that all passes share, and returns the lines that find a row's place.
  std::string describeRows(Params& params, const StepContext& context) const {
    const Form& result = kernel_.forms[1];
    params.pointer("const Key", "keys", context.addressOf(keys_, dtype_));
    params.pointer("i64", "result", context.addressOf(result, DType::Int64));
    params.number("i64", "keyStride", keys_.strides.back());
    params.number("i64", "resultStride", result.strides.back());
    params.number("i64", "width", width());
    params.number("int", "descending", isDescending());
    std::string lines;
    for (size_t axis = kernel_.parallelAxes, kept = 0; axis-- > 0;) {
      if (kernel_.extents[axis] == 1) continue;
      lines += fmt::format("place.advance(takeDigit(row, {}), ",
                           params.divisor(fmt::format("d{}", kept), kernel_.extents[axis], true));
      lines += params.number("i64", fmt::format("s0_{}", kept), keys_.strides[axis]) + ", ";
      lines += params.number("i64", fmt::format("s1_{}", kept++), result.strides[axis]) + ");\n";
    }
    return lines;
  }

  KernelSource print(const Params& params, const std::string& offsets) const {
    KernelSource source{.text =
                            fillTemplate("cuda/order.cu", {{"key", elementType(dtype_)},
                                                           {"bits", elementSize(dtype_) == 8 ? "u64" : "u32"},
                                                           {"threads", std::to_string(kBlockThreads)},
                                                           {"tile", std::to_string(kOrderTile)},
                                                           {"fields", params.fields()},
                                                           {"offsets", offsets}})};
    addPrelude("cuda", "memory.h", source.preludes);
    return source;
  }

  FusedKernel kernel_;
  Form keys_;
  DType dtype_;
  std::vector<std::pair<Params, unsigned>> passes_;  ///< With the blocks of each.
  Function function_;
};

}  // namespace

void addOrderStep(const FusedKernel& kernel, StepContext& context) {
  Form keys = kernel.forms[0];
  if (context.isScalar(keys)) {  // a `float` argument, which only a generated kernel takes by value
    const int copy = context.addScratch(sizeof(double));
    addCopyStep({DType::Float64, {keys.buffer}}, {DType::Float64, {copy}}, {}, context);
    keys.buffer = copy;
  }
  context.steps.push_back(std::make_unique<OrderStep>(kernel, keys, context));
}

}  // namespace frit::cuda
