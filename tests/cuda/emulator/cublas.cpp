// cuBLASLt's matrix product, as cublasLt.h describes it.
#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

#include <bit>
#include <cstring>

#include "machine.h"

using namespace emulator;

namespace {

constexpr size_t kMatmulWorkspaceBytes = 1000;

struct MatmulOperation {
  cudaDataType scaleType;
  bool roundsToBFloat;
  std::array<int32_t, 2> transposes{};
};

/// Column-major.
struct MatrixLayout {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batchStride = 0;

  int64_t elementBytes() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  int64_t offset(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batchStride + row + column * leading;
  }
  double read(const void* data, int64_t at) const {
    if (type == CUDA_R_64F) return static_cast<const double*>(data)[at];
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
    const uint16_t bits = static_cast<const uint16_t*>(data)[at];
    if (type == CUDA_R_16BF) return std::bit_cast<float>(bits << 16);
    const uint32_t sign = bits >> 15 << 31;
    const uint32_t rest = (bits & 0x7fff) << 13;
    return (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(sign | rest | 0x7f800000)
                                     : std::bit_cast<float>(sign | rest) * 0x1p112F;
  }
};

/// It is also the algorithm, which may rely on what it promises.
struct MatmulPreference {
  uint64_t workspaceBytes = 0;
  uint32_t reductions = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};
};

template <class T, class Opaque>
T& behind(Opaque* handle) {
  return *static_cast<T*>(static_cast<void*>(handle));
}

template <class Opaque, class T>
cublasStatus_t createHandle(Opaque** handle, T value) {
  *handle = static_cast<Opaque*>(static_cast<void*>(new T(value)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Opaque>
cublasStatus_t destroyHandle(Opaque* handle) {
  delete &behind<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t setAttribute(T& field, const void* value, size_t bytes) {
  require(bytes == sizeof(T), "a cuBLASLt attribute of the wrong size");
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

void checkMatrix(int device, const MatrixLayout& layout, const void* data, uint32_t alignment) {
  require(layout.leading >= layout.rows, "a leading dimension below the rows");
  require(reinterpret_cast<uintptr_t>(data) % alignment == 0, "a matrix is less aligned than was promised");
  checkOnDevice(
      device, data,
      (layout.offset(layout.batch - 1, layout.rows - 1, layout.columns - 1) + 1) * layout.elementBytes());
}

void multiplyMatrices(const MatmulOperation& operation, const std::array<MatrixLayout, 3>& layouts,
                      const void* left, const void* right, void* sums) {
  const auto& [a, b, d] = layouts;
  const auto [turnsA, turnsB] = operation.transposes;
  const int64_t depth = turnsA ? a.rows : a.columns;
  require((turnsA ? a.columns : a.rows) == d.rows && (turnsB ? b.rows : b.columns) == d.columns &&
              (turnsB ? b.columns : b.rows) == depth && a.batch == d.batch && b.batch == d.batch,
          "the matrices' sizes do not match");
  const auto operand = [&](double value) { return operation.roundsToBFloat ? roundedTo(7, value) : value; };
  for (int64_t index = 0; index < d.batch * d.columns * d.rows; ++index) {
    const int64_t row = index % d.rows;
    const int64_t column = index / d.rows % d.columns;
    const int64_t matrix = index / d.rows / d.columns;
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += operand(a.read(left, turnsA ? a.offset(matrix, k, row) : a.offset(matrix, row, k))) *
             operand(b.read(right, turnsB ? b.offset(matrix, column, k) : b.offset(matrix, k, column)));
    }
    const int64_t at = d.offset(matrix, row, column);
    d.type == CUDA_R_64F ? static_cast<double*>(sums)[at] = sum
                         : static_cast<float*>(sums)[at] = static_cast<float>(sum);
  }
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(&context());
  return context().isComplete ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ARCH_MISMATCH;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  const bool rounds = compute == CUBLAS_COMPUTE_32F_FAST_16BF;
  require(rounds || compute == (scale == CUDA_R_64F ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F),
          "a compute type that is not emulated");
  return createHandle(operation, MatmulOperation{scale, rounds});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return createHandle(layout,
                      MatrixLayout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return createHandle(preference, MatmulPreference{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroyHandle<MatmulOperation>(handle);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroyHandle<MatrixLayout>(handle);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroyHandle<MatmulPreference>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  return setAttribute(behind<MatmulOperation>(handle).transposes.at(attribute - CUBLASLT_MATMUL_DESC_TRANSA),
                      value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  auto& layout = behind<MatrixLayout>(handle);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return setAttribute(layout.batch, value, bytes);
  require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "an unknown attribute of a layout");
  return setAttribute(layout.batchStride, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  auto& preference = behind<MatmulPreference>(handle);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return setAttribute(preference.workspaceBytes, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return setAttribute(preference.reductions, value, bytes);
  return setAttribute(preference.alignments.at(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value,
                      bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t handle, int,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  const auto& preference = behind<MatmulPreference>(handle);
  std::memcpy(&results->algo, &preference, sizeof(preference));
  results->workspaceSize = kMatmulWorkspaceBytes;
  *found = preference.workspaceBytes >= kMatmulWorkspaceBytes ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t aLayout, const void* b,
                              cublasLtMatrixLayout_t bLayout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t cLayout, void* d, cublasLtMatrixLayout_t dLayout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspaceBytes,
                              cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  require(reinterpret_cast<CUcontext>(handle) == &context(), "the cuBLASLt handle belongs to another GPU");
  const MatmulOperation operation = behind<MatmulOperation>(description);
  const std::array layouts{behind<MatrixLayout>(aLayout), behind<MatrixLayout>(bLayout),
                           behind<MatrixLayout>(dLayout)};
  require(layouts[0].type == layouts[1].type && layouts[2].type == operation.scaleType &&
              (layouts[0].type == CUDA_R_64F) == (layouts[2].type == CUDA_R_64F) &&
              (!operation.roundsToBFloat || layouts[0].type == CUDA_R_32F),
          "types that cuBLASLt does not combine");
  require(layouts[2].read(alpha, 0) == 1 && layouts[2].read(beta, 0) == 0 && c == d && cLayout == dLayout,
          "only a plain product is emulated");
  if (layouts[2].batch > 65535) return CUBLAS_STATUS_NOT_SUPPORTED;  // though the heuristic took it
  require(workspaceBytes >= kMatmulWorkspaceBytes && reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
          "a bad workspace");
  MatmulPreference promised;
  std::memcpy(static_cast<void*>(&promised), algorithm, sizeof(promised));
  enqueue(stream, [=, device = context().index] {
    checkMatrix(device, layouts[0], a, promised.alignments[0]);
    checkMatrix(device, layouts[1], b, promised.alignments[1]);
    checkMatrix(device, layouts[2], d, promised.alignments[3]);
    checkOnDevice(device, workspace, workspaceBytes);
    std::memset(workspace, 0xff, workspaceBytes);
    multiplyMatrices(operation, layouts, a, b, d);
  });
  return CUBLAS_STATUS_SUCCESS;
}
#endif
