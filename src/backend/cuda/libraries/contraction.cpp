#include "backend/cuda/libraries/contraction.h"

#include "contraction/convolution.h"

namespace frit::cuda {
namespace {

constexpr std::array<float, 2> kSingleFactors{0, 1};
constexpr std::array<double, 2> kDoubleFactors{0, 1};

const void* factorOf(DType dtype, int value) {
  return dtype == DType::Float64 ? static_cast<const void*>(&kDoubleFactors[value]) : &kSingleFactors[value];
}

}  // namespace

const void* oneOf(DType dtype) { return factorOf(dtype, 1); }
const void* zeroOf(DType dtype) { return factorOf(dtype, 0); }

Form placeSums(const Product& product, const Shape& strides, StepContext& context) {
  const FusedKernel& epilogue = product.epilogue;
  const Instruction& store = epilogue.code.back();
  const bool onlyStores = epilogue.code.size() == 2 && epilogue.code[0].op == Op::Load &&
                          epilogue.code[0].slot + 1 == std::ssize(epilogue.forms) && store.op == Op::Store &&
                          store.dtype == product.dtype && store.operands[0] < 0;
  if (onlyStores) {
    const Form& output = epilogue.forms[store.slot];
    if (output.strides == strides && context.alignmentOf(output, store.dtype) == 16) return output;
  }
  return {context.addScratch(epilogue.parallelSize() * elementSize(product.dtype)), 0, strides};
}

bool addLibrarySteps(const FusedKernel& kernel, StepContext& context) {
  if (canWriteOutTaps(kernel)) return addKernelStep(writeOutTaps(kernel), context), true;
  if (context.gpu == nullptr) return false;
  std::optional<Product> product = asProduct(kernel);
  if (!product || !isFloating(product->dtype) || product->factors[0].dtype != product->factors[1].dtype)
    return false;
  const Gpu::Scope scope(*context.gpu);
  std::optional<Form> sums = addMatmulStep(*product, false, context);
  if (!sums) sums = addConvolutionStep(*product, context);
  if (!sums) sums = addMatmulStep(*product, true, context);
  if (!sums) return false;
  if (context.isScratch(sums->buffer)) {
    product->epilogue.forms.back() = *sums;
    addKernelStep(product->epilogue, context);
  }
  return true;
}

}  // namespace frit::cuda
