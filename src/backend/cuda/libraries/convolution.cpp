// Dense convolutions through cuDNN.
#include <algorithm>

#include "backend/cuda/libraries/contraction.h"
#include "base/counters.h"
#include "contraction/convolution.h"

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

std::vector<int> asInts(const Shape& values) { return {values.begin(), values.end()}; }

/// In cuDNN's terms. Sizes are in the order batch (for the filter, output channel), channel, height, width.
struct PackedConvolution {
  Shape image, filter, sums;
  bool channelsLast = false;  ///< Of the image and the sums.
  bool filterIsChannelsLast = false;
  Shape padding, stride, dilation;
  Shape axisStrides;  ///< Of the sums, along the kernel's parallel axes.
};

Shape packedStrides(const Shape& sizes, bool channelsLast) {
  return stridesInOrder(sizes, channelsLast ? AxisList{1, 3, 2, 0} : AxisList{3, 2, 1, 0});
}

/// Strides for `count` axes, from pairs of an axis, which may be -1, and its stride.
Shape stridesAlong(size_t count, std::initializer_list<std::pair<int, int64_t>> pairs) {
  Shape strides(count);
  for (const auto& [axis, stride] : pairs) {
    if (axis >= 0) strides[axis] = stride;
  }
  return strides;
}

/// Adds a side of `size` pixels that lie `unit` apart, of which `first` is the first to be read. False unless
/// it is padded alike at both ends.
bool addWindow(const Side& side, int64_t size, int64_t unit, int64_t first, PackedConvolution& packed) {
  const int64_t scale = ceilDivide(side.step, unit);  // a Side leaves out the pixels that all taps step over
  const int64_t padding = packed.padding.emplace_back(side.begin * scale - first);
  const int64_t stride = packed.stride.emplace_back(std::max<int64_t>(side.stride * scale, 1));
  const int64_t dilation = packed.dilation.emplace_back(std::max<int64_t>(side.dilation * scale, 1));
  return first < scale && padding >= 0 &&
         side.end == std::min(side.pixels(), side.begin + ceilDivide(size - first, scale)) &&
         side.results == floorDivide(size + 2 * padding - (side.taps - 1) * dilation - 1, stride) + 1;
}

/// Empty unless packed tensors predict every stride and offset. `stored` is the shape of the image's buffer.
std::optional<PackedConvolution> asPacked(const Convolution& reading, const Shape& stored,
                                          bool channelsLast) {
  const auto& [product, down, across, images, channels, isDepthwise] = reading;
  const auto& [filter, image] = product.factors;
  const int64_t batch = product.count(images), groups = product.count(product.batch);
  const int64_t depth = product.count(channels), members = product.count(filter.axes);
  if (stored.size() < 3) return std::nullopt;
  PackedConvolution packed{{batch, groups * depth, stored.size() > 3 ? stored.end()[-2] : 1, stored.back()},
                           {groups * members, depth, down.taps, across.taps},
                           {batch, groups * members, down.results, across.results},
                           channelsLast};
  const Shape pixel = packedStrides(packed.image, channelsLast);
  const int64_t start = image.form.offset + down.begin * down.step + across.begin * across.step;
  if (numel(packed.image) != numel(stored) || start < 0 || start % pixel[3] != 0 ||
      !addWindow(down, packed.image[2], pixel[2], start / pixel[2], packed) ||
      !addWindow(across, packed.image[3], pixel[3], start % pixel[2] / pixel[3], packed)) {
    return std::nullopt;
  }

  const auto first = [](const AxisList& axes) { return axes.empty() ? -1 : axes[0]; };
  const int sample = first(images), group = first(product.batch);
  const int channel = first(channels), member = first(filter.axes);
  const Shape sum = packedStrides(packed.sums, channelsLast);
  packed.axisStrides = stridesAlong(product.epilogue.parallelAxes, {{sample, sum[0]},
                                                                    {group, sum[1] * members},
                                                                    {member, sum[1]},
                                                                    {down.resultAxis, sum[2]},
                                                                    {across.resultAxis, sum[3]}});
  const Shape ofImage =
      stridesAlong(product.extents.size(), {{sample, pixel[0]},
                                            {group, pixel[1] * depth},
                                            {channel, pixel[1]},
                                            {down.resultAxis, pixel[2] * packed.stride[0]},
                                            {down.tapAxis, pixel[2] * packed.dilation[0]},
                                            {across.resultAxis, pixel[3] * packed.stride[1]},
                                            {across.tapAxis, pixel[3] * packed.dilation[1]}});
  for (const bool isLast : {channelsLast, !channelsLast}) {
    const Shape tap = packedStrides(packed.filter, packed.filterIsChannelsLast = isLast);
    const Shape ofFilter = stridesAlong(product.extents.size(), {{group, tap[0] * members},
                                                                 {member, tap[0]},
                                                                 {channel, tap[1]},
                                                                 {down.tapAxis, tap[2]},
                                                                 {across.tapAxis, tap[3]}});
    if (image.form.strides == ofImage && filter.form.strides == ofFilter) return packed;
  }
  return std::nullopt;
}

std::optional<PackedConvolution> findPacked(Product product, const Schedule& schedule) {
  const Shape& stored = schedule.buffers[product.factors[0].form.buffer].shape;
  std::swap(product.factors[0], product.factors[1]);
  for (const Convolution& reading : denseReadings(product)) {
    for (const bool channelsLast : {false, true}) {
      if (auto packed = asPacked(reading, stored, channelsLast)) return packed;
    }
  }
  return std::nullopt;
}

class ConvolutionStep : public Step {
 public:
  ConvolutionStep(Cudnn& cudnn, const PackedConvolution& shape, DType dtype, Precision precision)
      : cudnn_(cudnn),
        dtype_(dtype),
        type_(dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        image_(describeTensor(shape.image, shape.channelsLast)),
        sums_(describeTensor(shape.sums, shape.channelsLast)),
        filter_(makeDescriptor(cudnn.cudnnCreateFilterDescriptor, cudnn.cudnnDestroyFilterDescriptor)),
        window_(
            makeDescriptor(cudnn.cudnnCreateConvolutionDescriptor, cudnn.cudnnDestroyConvolutionDescriptor)) {
    checkCudnn(cudnn.cudnnSetFilterNdDescriptor(
        filter_.get(), type_, shape.filterIsChannelsLast ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, 4,
        asInts(shape.filter).data()));
    checkCudnn(cudnn.cudnnSetConvolutionNdDescriptor(
        window_.get(), 2, asInts(shape.padding).data(), asInts(shape.stride).data(),
        asInts(shape.dilation).data(), CUDNN_CROSS_CORRELATION, type_));
    checkCudnn(cudnn.cudnnSetConvolutionGroupCount(window_.get(),
                                                   static_cast<int>(shape.image[1] / shape.filter[1])));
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
  std::shared_ptr<cudnnTensorStruct> describeTensor(const Shape& sizes, bool channelsLast) const {
    auto tensor = makeDescriptor(cudnn_.cudnnCreateTensorDescriptor, cudnn_.cudnnDestroyTensorDescriptor);
    checkCudnn(cudnn_.cudnnSetTensorNdDescriptor(tensor.get(), type_, 4, asInts(sizes).data(),
                                                 asInts(packedStrides(sizes, channelsLast)).data()));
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
  const std::optional<PackedConvolution> shape = findPacked(product, context.job.schedule);
  // With one tap and no stride, it is a matrix product that was too thin for cuBLASLt.
  if (!shape || shape->filter[2] * shape->filter[3] * shape->stride[0] * shape->stride[1] == 1)
    return std::nullopt;
  const auto& [image, filter] = product.factors;
  const int64_t pixels = numel(shape->image), weights = numel(shape->filter);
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
