// A small graph for each form that a CUDA kernel can take.
#pragma once

#include <frit/frit.h>

#include <string>
#include <vector>

namespace frit::test {

/// Numbers from 0 to 6 without a pattern, so that sums of them are exact in any order.
Tensor wholeNumbers(const std::vector<int64_t>& sizes, DType dtype = DType::Float32);
/// The same elements, in memory where the dimensions lie in this order, the outermost first.
Tensor laidOut(const Tensor& tensor, const std::vector<int>& order);
/// One op on that many tensor inputs, and then on constants.
Graph graphOfOp(const std::string& op, int inputs, const std::vector<Value::Operand>& constants = {});

struct KernelForm {
  std::string mark;  ///< Text that the source has only if it takes this form.
  Graph graph;
  std::vector<Tensor> inputs;
};

std::vector<KernelForm> kernelForms();

}  // namespace frit::test
