#include "backend/cuda/libraries/contraction.h"

#include <algorithm>

#include "backend/cuda/kernels/kernel_step.h"
#include "contraction/convolution.h"
#include "fuse/normalize.h"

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

void addCopyStep(const Factor& from, const Factor& to, const Shape& extents, StepContext& context) {
  FusedKernel copy;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (to.form.strides[axis] != 0) copy.extents.push_back(extents[axis]);
  }
  copy.parallelAxes = copy.extents.size();
  const auto slotFor = [&](const Form& form) {
    Form& kept = copy.forms.emplace_back(Form{form.buffer, form.offset});
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (to.form.strides[axis] != 0) kept.strides.push_back(form.strides[axis]);
    }
    return static_cast<int>(copy.forms.size()) - 1;
  };
  const auto add = [&](Op op, DType dtype, std::array<ValueNumber, 3> operands, int slot = -1) {
    copy.code.push_back({.op = op, .dtype = dtype, .operands = operands, .slot = slot});
    return static_cast<ValueNumber>(copy.code.size()) - 1;
  };
  ValueNumber inside = -1;
  for (const Form& guard : from.guards) {
    const ValueNumber index = add(Op::Index, DType::Int64, {-1, -1, -1}, slotFor(guard));
    const ValueNumber zero = add(Op::Constant, DType::Int64, {-1, -1, -1});
    const ValueNumber holds = add(Op::Lt, DType::Bool, {index, zero, -1});
    inside = inside < 0 ? holds : add(Op::And, DType::Bool, {inside, holds, -1});
  }
  ValueNumber value = add(Op::Load, from.dtype, {-1, inside, -1}, slotFor(from.form));
  if (to.dtype != from.dtype) value = add(Op::Cast, to.dtype, {value, -1, -1});
  add(Op::Store, to.dtype, {-1, -1, value}, slotFor(to.form));
  normalize(copy);
  addKernelStep(copy, context);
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
