// Matrix products through cuBLASLt. Its matrices are column-major, so the sums' contiguous axis is its rows.
#include <algorithm>
#include <numeric>

#include "backend/cuda/libraries/contraction.h"
#include "base/counters.h"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

namespace frit::cuda {
namespace {

/// A thinner product is bound by memory, where a generated kernel does as well and saves the epilogue's pass.
constexpr int64_t kMinMatrixSide = 8;
constexpr int64_t kMaxMatmulCalls = 256;
/// Some of cuBLASLt's kernels have the batch as the depth of their grid, which can be no more.
constexpr int64_t kMaxMatmulBatch = 65535;
constexpr uint64_t kMaxMatmulWorkspace = 32 << 20;
constexpr int64_t kMaxUnfoldedBytes = 1 << 30;

void checkCublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed with status {}", static_cast<int>(status));
}

struct Cublas {
  explicit Cublas(const Gpu& gpu) : library(toolkitNames("cublasLt", driver().version, gpu.arch())) {
    checkCublas(cublasLtCreate(&handle));
  }

  CudaLibrary library;
  cublasLtHandle_t handle = nullptr;
  FRIT_IMPORT(cublasLtCreate);
  FRIT_IMPORT(cublasLtMatmulDescCreate);
  FRIT_IMPORT(cublasLtMatmulDescDestroy);
  FRIT_IMPORT(cublasLtMatmulDescSetAttribute);
  FRIT_IMPORT(cublasLtMatrixLayoutCreate);
  FRIT_IMPORT(cublasLtMatrixLayoutDestroy);
  FRIT_IMPORT(cublasLtMatrixLayoutSetAttribute);
  FRIT_IMPORT(cublasLtMatmulPreferenceCreate);
  FRIT_IMPORT(cublasLtMatmulPreferenceDestroy);
  FRIT_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  FRIT_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  FRIT_IMPORT(cublasLtMatmul);
};

/// Axes that both factors walk as one.
struct Run {
  int64_t extent = 1;
  int64_t left = 0;  ///< Its stride in that factor.
  int64_t right = 0;
  AxisList axes;  ///< The innermost first.
};

/// sums[rows, columns] = left[rows, depth] * right[depth, columns], for each position in the batch and loops.
struct Matmul {
  Run rows, columns, depth, batch;
  std::vector<Run> loops;  ///< One call for each position. The innermost comes first.
};

/// The narrowest stride first.
AxisList sortedBy(const Form& form, AxisList axes) {
  std::ranges::stable_sort(axes, {}, [&](int axis) { return std::abs(form.strides[axis]); });
  return axes;
}

AxisList parallelAxesFromInnermost(const Product& product) {
  AxisList axes(product.epilogue.parallelAxes);
  std::iota(axes.rbegin(), axes.rend(), 0);
  return axes;
}

std::vector<Run> findRuns(const Product& product, const AxisList& axes) {
  std::vector<Run> runs;
  for (const int axis : axes) {
    const int64_t left = product.factors[0].form.strides[axis];
    const int64_t right = product.factors[1].form.strides[axis];
    auto run = std::ranges::find_if(runs, [&](const Run& inner) {
      return inner.left * inner.extent == left && inner.right * inner.extent == right;
    });
    if (run == runs.end()) run = runs.insert(run, {1, left, right});
    run->extent *= product.extents[axis];
    run->axes.push_back(axis);
  }
  return runs;
}

/// Removes the longest of the runs that `fits`. If there is none, the result has extent 1.
Run takeLongest(std::vector<Run>& runs, const auto& fits) {
  const auto best =
      std::ranges::max_element(runs, {}, [&](const Run& run) { return fits(run) ? run.extent : 0; });
  if (best == runs.end() || !fits(*best)) return {};
  Run taken = *best;
  runs.erase(best);
  return taken;
}

std::optional<Matmul> findMatmul(const Product& product) {
  const auto& [left, right] = product.factors;
  const std::vector<Run> depths = findRuns(product, sortedBy(left.form, product.depth));
  if (!left.guards.empty() || !right.guards.empty() || depths.size() != 1) return std::nullopt;
  Matmul matmul{.depth = depths[0], .loops = findRuns(product, parallelAxesFromInnermost(product))};
  auto& [rows, columns, depth, batch, loops] = matmul;
  const auto isMatrix = [depth = depth.extent](int64_t extent, int64_t stride, int64_t depthStride) {
    return std::max({extent, depth, stride, depthStride}) <= INT32_MAX &&
           ((stride == 1 && depthStride >= extent) || (depthStride == 1 && stride >= depth));
  };
  rows = takeLongest(loops, [&](const Run& run) {
    return run.right == 0 && isMatrix(run.extent, run.left, matmul.depth.left);
  });
  columns = takeLongest(loops, [&](const Run& run) {
    return run.left == 0 && isMatrix(run.extent, run.right, matmul.depth.right);
  });
  batch = takeLongest(
      loops, [](const Run& run) { return run.left >= 0 && run.right >= 0 && run.extent <= INT32_MAX; });
  const int64_t calls = product.epilogue.parallelSize() / (rows.extent * columns.extent * batch.extent);
  if (std::min({rows.extent, columns.extent, depth.extent}) < kMinMatrixSide || calls > kMaxMatmulCalls)
    return std::nullopt;
  return matmul;
}

/// A factor as a dense batch of matrices, whose depth runs in the same order as in `model`. It has no buffer.
Factor asMatrices(const Product& product, const Factor& factor, const Form& model) {
  AxisList inner = sortedBy(model, product.depth);
  AxisList outer(factor.axes.rbegin(), factor.axes.rend());
  if (std::abs(factor.form.strides[outer[0]]) == 1) std::swap(inner, outer);  // the copy need not transpose
  const AxisList order = append(append(inner, outer), {product.batch.rbegin(), product.batch.rend()});
  return {.dtype = factor.dtype,
          .form = {.strides = stridesInOrder(product.extents, order)},
          .axes = factor.axes};
}

int64_t denseBytes(const Product& product, const Factor& factor) {
  return product.count(product.batch) * product.count(factor.axes) * product.count(product.depth) *
         elementSize(factor.dtype);
}

/// The product with its factors as cuBLASLt can take them, by copying as few bytes as possible.
std::optional<Product> withMatrices(const Product& product, bool mayUnfold, const Schedule& schedule) {
  const auto& factors = product.factors;
  const int smaller = denseBytes(product, factors[0]) < denseBytes(product, factors[1]) ? 0 : 1;
  for (const AxisList& copied : std::initializer_list<AxisList>{{}, {smaller}, {1 - smaller}, {0, 1}}) {
    const auto isTooLarge = [&](int side) {
      return denseBytes(product, factors[side]) >
             (mayUnfold ? kMaxUnfoldedBytes : schedule.buffers[factors[side].form.buffer].bytes());
    };
    if (std::ranges::any_of(copied, isTooLarge)) continue;
    Product trial = product;
    for (const int side : copied)
      trial.factors[side] = asMatrices(product, factors[side], factors[1 - copied[0]].form);
    if (findMatmul(trial)) return trial;
  }
  return std::nullopt;
}

/// Dense, from the rows outward.
Shape stridesOfSums(const Shape& extents, const Matmul& matmul) {
  AxisList order = append(append(matmul.rows.axes, matmul.columns.axes), matmul.batch.axes);
  for (const Run& loop : matmul.loops) order = append(std::move(order), loop.axes);
  return stridesInOrder(extents, order);
}

cudaDataType cublasType(DType dtype) {
  if (isHalf(dtype)) return dtype == DType::Float16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::Float32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasComputeType_t cublasComputeType(DType factors, const StepContext& context) {
  if (factors == DType::Float64) return CUBLAS_COMPUTE_64F;
  const bool mayRound = factors == DType::Float32 && context.job.precision != Precision::Exact;
  const bool hasBFloat = context.gpu->arch() >= 80;
  return mayRound && hasBFloat ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F;
}

/// A part of the batch, in calls of equal size.
struct BatchPart {
  int64_t first;
  int64_t calls;
  int64_t size;
};

class MatmulStep : public Step {
 public:
  MatmulStep(const Cublas& cublas, const Product& product, const Matmul& matmul, const Form& sums,
             BatchPart part, const StepContext& context)
      : cublas_(cublas), dtype_(product.dtype) {
    const auto& [rows, columns, depth, batch, loops] = matmul;
    const DType dtype = product.factors[0].dtype;
    cublasLtMatmulDesc_t operation = nullptr;
    checkCublas(cublas.cublasLtMatmulDescCreate(&operation, cublasComputeType(dtype, context),
                                                cublasType(product.dtype)));
    operation_.reset(operation, cublas.cublasLtMatmulDescDestroy);
    describe(0, dtype, {rows.extent, depth.extent}, {rows.left, depth.left, batch.left}, part.size);
    describe(1, dtype, {depth.extent, columns.extent}, {depth.right, columns.right, batch.right}, part.size);
    describe(2, product.dtype, {rows.extent, columns.extent}, {1, rows.extent, rows.extent * columns.extent},
             part.size);

    const Form& left = product.factors[0].form;
    const Form& right = product.factors[1].form;
    narrowAlignment(0, context.alignmentOf(left, dtype));
    narrowAlignment(1, context.alignmentOf(right, dtype));
    calls_.push_back({context.addressOf(left, dtype), context.addressOf(right, dtype),
                      context.addressOf(sums, product.dtype)});
    std::array strides{batch.left * elementSize(dtype), batch.right * elementSize(dtype),
                       rows.extent * columns.extent * elementSize(product.dtype)};
    for (int matrix = 0; matrix < 3; ++matrix) {
      calls_[0][matrix].offset += part.first * strides[matrix];
      strides[matrix] *= part.size;
    }
    repeat(part.calls, strides);
    for (const Run& loop : loops) {
      repeat(loop.extent, {loop.left * elementSize(dtype), loop.right * elementSize(dtype),
                           sums.strides[loop.axes[0]] * elementSize(product.dtype)});
    }
  }

  /// False if cuBLASLt has none.
  bool chooseAlgorithm(StepContext& context) {
    cublasLtMatmulPreference_t preference = nullptr;
    checkCublas(cublas_.cublasLtMatmulPreferenceCreate(&preference));
    const std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> owner(preference,
                                                                  cublas_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      checkCublas(cublas_.cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxMatmulWorkspace);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments_[0]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments_[1]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments_[2]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments_[2]);
    int found = 0;
    const cublasStatus_t status = cublas_.cublasLtMatmulAlgoGetHeuristic(
        cublas_.handle, operation_.get(), layouts_[0].get(), layouts_[1].get(), layouts_[2].get(),
        layouts_[2].get(), preference, 1, &choice_, &found);
    if (status != CUBLAS_STATUS_SUCCESS || found == 0) return false;
    if (choice_.workspaceSize > 0)
      workspace_ = context.addressOf(context.addScratch(static_cast<int64_t>(choice_.workspaceSize)));
    return true;
  }

  void run(const uintptr_t* bases, CUstream stream) const override {
    static Counter& called = counter("cuda::cublasLt");
    ++called;
    for (const auto& [left, right, sums] : calls_) {
      checkCublas(cublas_.cublasLtMatmul(
          cublas_.handle, operation_.get(), oneOf(dtype_), left.in(bases), layouts_[0].get(), right.in(bases),
          layouts_[1].get(), zeroOf(dtype_), sums.in(bases), layouts_[2].get(), sums.in(bases),
          layouts_[2].get(), &choice_.algo, workspace_.in(bases), choice_.workspaceSize, stream));
    }
  }

 private:
  // Matrices 0, 1 and 2 are the left factor, the right factor and the sums.
  void narrowAlignment(int matrix, int64_t bytes) {
    alignments_[matrix] = std::gcd<int64_t>(alignments_[matrix], bytes);
  }

  /// The strides are those down the rows, across the columns and along the batch.
  void describe(int matrix, DType dtype, std::array<int64_t, 2> sizes, std::array<int64_t, 3> strides,
                int64_t batch) {
    if (strides[0] != 1) {
      std::swap(sizes[0], sizes[1]);
      std::swap(strides[0], strides[1]);
      const int32_t transposed = CUBLAS_OP_T;
      checkCublas(cublas_.cublasLtMatmulDescSetAttribute(
          operation_.get(), matrix == 0 ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB,
          &transposed, sizeof(transposed)));
    }
    cublasLtMatrixLayout_t layout = nullptr;
    checkCublas(
        cublas_.cublasLtMatrixLayoutCreate(&layout, cublasType(dtype), sizes[0], sizes[1], strides[1]));
    layouts_[matrix].reset(layout, cublas_.cublasLtMatrixLayoutDestroy);
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      checkCublas(cublas_.cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof(value)));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides[2]);
    narrowAlignment(matrix, std::gcd(strides[1], strides[2]) * elementSize(dtype));
  }

  /// Makes every call so far at each position of another axis. The strides are in bytes.
  void repeat(int64_t extent, std::array<int64_t, 3> strides) {
    const size_t inner = calls_.size();
    for (size_t call = 0; call < inner * (extent - 1); ++call) {
      std::array<Address, 3> next = calls_[call];
      for (int matrix = 0; matrix < 3; ++matrix) next[matrix].offset += strides[matrix];
      calls_.push_back(next);
    }
    for (int matrix = 0; matrix < 3; ++matrix) narrowAlignment(matrix, strides[matrix]);
  }

  const Cublas& cublas_;
  DType dtype_;  ///< Of the sums.
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  std::array<std::shared_ptr<cublasLtMatrixLayoutOpaque_t>, 3> layouts_;
  std::array<uint32_t, 3> alignments_{16, 16, 16};
  std::vector<std::array<Address, 3>> calls_;
  cublasLtMatmulHeuristicResult_t choice_{};
  Address workspace_;
};

}  // namespace

std::optional<Form> addMatmulStep(Product product, bool mayUnfold, StepContext& context) {
  auto& [left, right] = product.factors;
  // The left factor has the rows, which should be the axis that the output is contiguous along.
  if (left.form.strides[product.epilogue.parallelAxes - 1] == 0) std::swap(left, right);
  std::optional<Product> dense = withMatrices(product, mayUnfold, context.job.schedule);
  const Cublas* cublas = dense ? libraryFor<Cublas>(*context.gpu) : nullptr;
  if (cublas == nullptr) return std::nullopt;
  for (Factor& factor : dense->factors) {
    if (factor.form.buffer < 0) factor.form.buffer = context.addScratch(denseBytes(product, factor));
  }
  const Matmul matmul = *findMatmul(*dense);
  const Form sums = placeSums(product, stridesOfSums(product.epilogue.extents, matmul), context);
  const int64_t fullCalls = matmul.batch.extent / kMaxMatmulBatch;
  const int64_t rest = matmul.batch.extent % kMaxMatmulBatch;
  Steps steps;
  for (const BatchPart part :
       {BatchPart{0, fullCalls, kMaxMatmulBatch}, {fullCalls * kMaxMatmulBatch, 1, rest}}) {
    if (part.calls * part.size == 0) continue;
    auto step = std::make_unique<MatmulStep>(*cublas, *dense, matmul, sums, part, context);
    if (!step->chooseAlgorithm(context)) return std::nullopt;
    steps.push_back(std::move(step));
  }
  for (const int side : {0, 1}) {
    if (context.isScratch(dense->factors[side].form.buffer))
      addCopyStep(product.factors[side], dense->factors[side], product.extents, context);
  }
  std::ranges::move(steps, std::back_inserter(context.steps));
  return sums;
}

}  // namespace frit::cuda
#else
std::optional<frit::Form> frit::cuda::addMatmulStep(Product, bool, StepContext&) { return std::nullopt; }
#endif
