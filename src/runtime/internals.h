// The runtime's way into the private parts of the public classes.
#pragma once

#include <frit/compiler.h>

#include "base/dtype.h"

namespace frit {

class Devices;
class Fusion;

struct ScalarArgument {
  DType dtype = DType::Bool;  ///< Bool, Int64 or Float64.
  Scalar value;
};

struct Internals {
  /// Null for a scalar.
  static const Tensor* tensor(const Arguments& arguments, size_t position) {
    if (arguments.tensors_ != nullptr) return &arguments.tensors_[position];
    return std::get_if<Tensor>(&arguments.mixed_[position].value_);
  }

  static ScalarArgument scalar(const Arguments& arguments, size_t position) {
    const auto& value = arguments.mixed_[position].value_;
    if (const auto* real = std::get_if<double>(&value)) return {DType::Float64, Scalar::ofReal(*real)};
    if (const auto* flag = std::get_if<bool>(&value)) return {DType::Bool, Scalar::ofInteger(*flag ? 1 : 0)};
    return {DType::Int64, Scalar::ofInteger(std::get<int64_t>(value))};
  }

  static std::shared_ptr<CompiledFusion> makeFusion(std::unique_ptr<Fusion> fusion);
  static Fusion& fusion(const CompiledFusion& compiled) { return *compiled.fusion_; }
  static const std::shared_ptr<Devices>& devices(const FusionCompiler& compiler);
};

}  // namespace frit
