// Dense convolutions through cuDNN.
#include <algorithm>

#include "backend/cuda/libraries/contraction.h"
#include "backend/cuda/libraries/convolution_shape.h"
#include "base/counters.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>

namespace frit::cuda {
namespace {

void checkCudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN failed with status {}", static_cast<int>(status));
}

struct Cudnn {
  explicit Cudnn(const Gpu&) { checkCudnn(cudnnCreate(&handle)); }

  CudaLibrary library{{"libcudnn.so.9"}};
  cudnnHandle_t handle = nullptr;
  std::mutex mutex;  ///< A handle serves one thread at a time.
  FRIT_IMPORT(cudnnCreate);
  FRIT_IMPORT(cudnnSetStream);
  FRIT_IMPORT(cudnnCreateTensorDescriptor);
  FRIT_IMPORT(cudnnDestroyTensorDescriptor);
  FRIT_IMPORT(cudnnSetTensorNdDescriptor);
  FRIT_IMPORT(cudnnCreateFilterDescriptor);
  FRIT_IMPORT(cudnnDestroyFilterDescriptor);
  FRIT_IMPORT(cudnnSetFilterNdDescriptor);
  FRIT_IMPORT(cudnnCreateConvolutionDescriptor);
  FRIT_IMPORT(cudnnDestroyConvolutionDescriptor);
  FRIT_IMPORT(cudnnSetConvolutionNdDescriptor);
  FRIT_IMPORT(cudnnSetConvolutionGroupCount);
  FRIT_IMPORT(cudnnSetConvolutionMathType);
  FRIT_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  FRIT_IMPORT(cudnnConvolutionForward);
};

template <class T>
std::shared_ptr<T> makeDescriptor(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* descriptor = nullptr;
  checkCudnn(create(&descriptor));
  return {descriptor, destroy};
}

std::vector<int> asInts(std::span<const int64_t> values) { return {values.begin(), values.end()}; }

class ConvolutionStep : public Step {
 public:
  ConvolutionStep(Cudnn& cudnn, const ConvolutionShape& shape, DType dtype, Precision precision)
      : cudnn_(cudnn),
        dtype_(dtype),
        type_(dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        image_(describeTensor(shape.imageSizes, shape.imageStrides)),
        sums_(describeTensor(shape.sumSizes, shape.sumStrides)),
        filter_(makeDescriptor(cudnn.cudnnCreateFilterDescriptor, cudnn.cudnnDestroyFilterDescriptor)),
        window_(
            makeDescriptor(cudnn.cudnnCreateConvolutionDescriptor, cudnn.cudnnDestroyConvolutionDescriptor)) {
    checkCudnn(cudnn.cudnnSetFilterNdDescriptor(
        filter_.get(), type_, shape.filterIsChannelsLast ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, 4,
        asInts(shape.filterSizes).data()));
    checkCudnn(cudnn.cudnnSetConvolutionNdDescriptor(
        window_.get(), 2, asInts(shape.padding).data(), asInts(shape.stride).data(),
        asInts(shape.dilation).data(), CUDNN_CROSS_CORRELATION, type_));
    checkCudnn(cudnn.cudnnSetConvolutionGroupCount(window_.get(), static_cast<int>(shape.groups)));
    // On tensor cores cuDNN rounds float32 operands to TF32, which has bfloat16's range and three more bits.
    const cudnnMathType_t math = precision == Precision::Exact ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
    if (dtype == DType::Float32) checkCudnn(cudnn.cudnnSetConvolutionMathType(window_.get(), math));
  }

  /// False if cuDNN has none. These two sum the products themselves, where Winograd and FFT lose digits.
  bool chooseAlgorithm(StepContext& context) {
    const std::lock_guard lock(cudnn_.mutex);
    for (const auto algorithm :
         {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}) {
      if (cudnn_.cudnnGetConvolutionForwardWorkspaceSize(cudnn_.handle, image_.get(), filter_.get(),
                                                         window_.get(), sums_.get(), algorithm,
                                                         &workspaceBytes_) != CUDNN_STATUS_SUCCESS) {
        continue;
      }
      algorithm_ = algorithm;
      if (workspaceBytes_ > 0)
        workspace_ = context.addressOf(context.addScratch(static_cast<int64_t>(workspaceBytes_)));
      return true;
    }
    return false;
  }

  void run(const uintptr_t* bases, CUstream stream) const override {
    static Counter& called = counter("cuda::cudnn");
    ++called;
    const auto& [image, filter, sums] = addresses;
    const std::lock_guard lock(cudnn_.mutex);
    checkCudnn(cudnn_.cudnnSetStream(cudnn_.handle, stream));
    checkCudnn(cudnn_.cudnnConvolutionForward(cudnn_.handle, oneOf(dtype_), image_.get(), image.in(bases),
                                              filter_.get(), filter.in(bases), window_.get(), algorithm_,
                                              workspace_.in(bases), workspaceBytes_, zeroOf(dtype_),
                                              sums_.get(), sums.in(bases)));
  }

  std::array<Address, 3> addresses;  ///< Of the image, the filter and the sums.

 private:
  std::shared_ptr<cudnnTensorStruct> describeTensor(std::span<const int64_t> sizes,
                                                    std::span<const int64_t> strides) const {
    auto tensor = makeDescriptor(cudnn_.cudnnCreateTensorDescriptor, cudnn_.cudnnDestroyTensorDescriptor);
    checkCudnn(cudnn_.cudnnSetTensorNdDescriptor(tensor.get(), type_, 4, asInts(sizes).data(),
                                                 asInts(strides).data()));
    return tensor;
  }

  Cudnn& cudnn_;
  DType dtype_;
  cudnnDataType_t type_;
  std::shared_ptr<cudnnTensorStruct> image_;
  std::shared_ptr<cudnnTensorStruct> sums_;
  std::shared_ptr<cudnnFilterStruct> filter_;
  std::shared_ptr<cudnnConvolutionStruct> window_;
  cudnnConvolutionFwdAlgo_t algorithm_{};
  Address workspace_;
  size_t workspaceBytes_ = 0;
};

/// The address of a packed factor in the dtype of the sums, aligned. That may take a copy. Half types do,
/// since cuDNN would round their sums before the bias is added.
Address packedFactor(const Form& first, DType from, int64_t count, DType to, StepContext& context) {
  if (from == to && context.alignmentOf(first, from) == 16) return context.addressOf(first, from);
  const Form copy{context.addScratch(count * elementSize(to)), 0, {1}};
  addCopyStep({from, {first.buffer, first.offset, {1}}}, {to, copy}, {count}, context);
  return context.addressOf(copy, to);
}

}  // namespace

std::optional<Form> addConvolutionStep(const Product& product, StepContext& context) {
  const std::optional<ConvolutionShape> shape = findConvolution(product, context.job.schedule);
  if (!shape || shape->sumSizes[2] * shape->sumSizes[3] == 1) return std::nullopt;
  // This is a matrix product that was too thin for cuBLASLt.
  if (shape->filterSizes[2] * shape->filterSizes[3] * shape->stride[0] * shape->stride[1] == 1)
    return std::nullopt;
  const auto& [image, filter] = product.factors;
  const int64_t pixels = shape->imageSizes[0] * shape->imageStrides[0];
  const int64_t weights = numel({shape->filterSizes.begin(), shape->filterSizes.end()});
  if (std::max({pixels, weights, product.epilogue.parallelSize()}) > INT32_MAX) return std::nullopt;
  Cudnn* cudnn = libraryFor<Cudnn>(*context.gpu);
  if (cudnn == nullptr) return std::nullopt;

  auto step = std::make_unique<ConvolutionStep>(*cudnn, *shape, product.dtype, context.job.precision);
  if (!step->chooseAlgorithm(context)) return std::nullopt;
  const Form sums = placeSums(product, shape->axisStrides, context);
  step->addresses = {packedFactor({image.form.buffer}, image.dtype, pixels, product.dtype, context),
                     packedFactor(filter.form, filter.dtype, weights, product.dtype, context),
                     context.addressOf(sums, product.dtype)};
  context.steps.push_back(std::move(step));
  return sums;
}

}  // namespace frit::cuda
#else
std::optional<frit::Form> frit::cuda::addConvolutionStep(const Product&, StepContext&) {
  return std::nullopt;
}
#endif
