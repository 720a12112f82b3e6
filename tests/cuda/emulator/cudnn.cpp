// cuDNN's forward convolution in two dimensions, as cudnn_cnn.h declares it.
#if __has_include(<cudnn.h>)
#include <cudnn.h>

#include <cstring>

#include "machine.h"

using namespace emulator;

struct cudnnContext {
  CUcontext context;
  cudaStream_t stream = nullptr;
};

/// Batch, channel, height and width.
struct cudnnTensorStruct {
  cudnnDataType_t type;
  std::array<int64_t, 4> sizes;
  std::array<int64_t, 4> strides;

  int64_t offset(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
  }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::array<int, 2> padding, stride, dilation;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr size_t kConvolutionWorkspaceBytes = 700;

template <class T>
cudnnStatus_t assign(T* place, T value) {
  *place = value;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroyDescriptor(T* descriptor) {
  delete descriptor;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
const T* elementsOf(int device, const cudnnTensorStruct& tensor, const void* data) {
  const auto [n, c, h, w] = tensor.sizes;
  require(reinterpret_cast<uintptr_t>(data) % 16 == 0, "a tensor that cuDNN may not take for its alignment");
  checkOnDevice(device, data, (tensor.offset(n - 1, c - 1, h - 1, w - 1) + 1) * sizeof(T));
  return static_cast<const T*>(data);
}

template <class T>
void convolve(int device, const std::array<cudnnTensorStruct, 3>& tensors,
              const cudnnConvolutionStruct& window, const std::array<const void*, 3>& data) {
  const auto& [x, w, y] = tensors;
  const T* image = elementsOf<T>(device, x, data[0]);
  const T* filter = elementsOf<T>(device, w, data[1]);
  T* sums = const_cast<T*>(elementsOf<T>(device, y, data[2]));
  const auto operand = [&](double value) {  // TF32
    return sizeof(T) == sizeof(float) && window.math != CUDNN_FMA_MATH ? roundedTo(10, value) : value;
  };
  const auto digits = [](int64_t index, const std::array<int64_t, 4>& sizes) {
    return std::array{index / sizes[3] / sizes[2] / sizes[1], index / sizes[3] / sizes[2] % sizes[1],
                      index / sizes[3] % sizes[2], index % sizes[3]};
  };
  for (int64_t index = 0; index < y.sizes[0] * y.sizes[1] * y.sizes[2] * y.sizes[3]; ++index) {
    const auto [batch, channel, row, column] = digits(index, y.sizes);
    const int64_t firstInput = channel / (y.sizes[1] / window.groups) * w.sizes[1];
    double sum = 0;
    for (int64_t tap = 0; tap < w.sizes[1] * w.sizes[2] * w.sizes[3]; ++tap) {
      const auto [zero, input, down, across] = digits(tap, w.sizes);
      const int64_t top = row * window.stride[0] + down * window.dilation[0] - window.padding[0];
      const int64_t left = column * window.stride[1] + across * window.dilation[1] - window.padding[1];
      if (top < 0 || top >= x.sizes[2] || left < 0 || left >= x.sizes[3]) continue;
      sum += operand(image[x.offset(batch, firstInput + input, top, left)]) *
             operand(filter[w.offset(channel, input, down, across)]);
    }
    sums[y.offset(batch, channel, row, column)] = static_cast<T>(sum);
  }
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return context().isComplete ? assign(handle, new cudnnContext{&context()}) : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return assign(&handle->stream, stream);
}
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) {
  return assign(made, new cudnnTensorStruct);
}
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* made) {
  return assign(made, new cudnnFilterStruct);
}
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* made) {
  return assign(made, new cudnnConvolutionStruct);
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return destroyDescriptor(tensor);
}
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return destroyDescriptor(filter);
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t window) {
  return destroyDescriptor(window);
}
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t window, int groups) {
  return assign(&window->groups, groups);
}
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t window, cudnnMathType_t math) {
  return assign(&window->math, math);
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rank,
                                         const int* sizes, const int* strides) {
  require(rank == 4, "only tensors of rank 4 are emulated");
  return assign(
      tensor,
      {type, {sizes[0], sizes[1], sizes[2], sizes[3]}, {strides[0], strides[1], strides[2], strides[3]}});
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* sizes) {
  const int c = sizes[1], h = sizes[2], w = sizes[3];
  const std::array strides =
      format == CUDNN_TENSOR_NHWC ? std::array{h * w * c, 1, w * c, c} : std::array{c * h * w, h * w, w, 1};
  return cudnnSetTensorNdDescriptor(filter, type, rank, sizes, strides.data());
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t window, int rank,
                                              const int* padding, const int* stride, const int* dilation,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t) {
  require(rank == 2 && mode == CUDNN_CROSS_CORRELATION, "only correlation in two dimensions is emulated");
  return assign(window, {{padding[0], padding[1]}, {stride[0], stride[1]}, {dilation[0], dilation[1]}});
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t w,
                                                      cudnnConvolutionDescriptor_t window,
                                                      cudnnTensorDescriptor_t y, cudnnConvolutionFwdAlgo_t,
                                                      size_t* bytes) {
  require(x->sizes[0] == y->sizes[0] && x->sizes[1] == w->sizes[1] * window->groups &&
              w->sizes[0] == y->sizes[1] && y->sizes[1] % window->groups == 0,
          "the channels of a convolution do not match");
  for (int dim = 0; dim < 2; ++dim) {
    const int64_t travel =
        x->sizes[dim + 2] + 2 * window->padding[dim] - (w->sizes[dim + 2] - 1) * window->dilation[dim] - 1;
    require(travel >= 0 && y->sizes[dim + 2] == travel / window->stride[dim] + 1,
            "a convolution's result has the wrong size");
  }
  require(window->math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION, "a convolution may overflow in float16");
  return assign(bytes, kConvolutionWorkspaceBytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x,
                                      const void* image, cudnnFilterDescriptor_t w, const void* filter,
                                      cudnnConvolutionDescriptor_t window, cudnnConvolutionFwdAlgo_t,
                                      void* workspace, size_t workspaceBytes, const void* beta,
                                      cudnnTensorDescriptor_t y, void* sums) {
  const std::lock_guard lock(mutex);
  require(handle->context == &context(), "the cuDNN handle belongs to another GPU");
  const bool isDouble = x->type == CUDNN_DATA_DOUBLE;
  const auto factor = [&](const void* at) {
    return isDouble ? *static_cast<const double*>(at) : *static_cast<const float*>(at);
  };
  require(factor(alpha) == 1 && factor(beta) == 0, "only a plain convolution is emulated");
  require(workspaceBytes >= kConvolutionWorkspaceBytes, "too small a workspace");
  enqueue(handle->stream, [=, device = context().index,
                           tensors = std::array<cudnnTensorStruct, 3>{*x, *w, *y}, window = *window] {
    checkOnDevice(device, workspace, workspaceBytes);
    std::memset(workspace, 0xff, workspaceBytes);
    (isDouble ? convolve<double> : convolve<float>)(device, tensors, window, {image, filter, sums});
  });
  return CUDNN_STATUS_SUCCESS;
}
#endif
