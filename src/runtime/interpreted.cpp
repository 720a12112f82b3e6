#include "runtime/interpreted.h"

#include <algorithm>

#include "base/counters.h"
#include "base/tensor.h"
#include "interp/interpreter.h"

namespace frit {
namespace {

class InterpretedExecutable : public Executable {
 public:
  InterpretedExecutable(Program program, std::vector<Result> results)
      : program_(std::move(program)), results_(std::move(results)) {}

  void run(std::span<void* const> arguments, void* /*stream*/) const override {
    ++counter("interpreted");
    std::vector<Tensor> inputs(arguments.size(), emptyHost({0}, DType::Bool));
    for (const StageRef& stage : program_.stages()) {
      // The results of later loops are not arguments yet.
      if (stage->kind != Stage::Kind::Input || stage->argument >= std::ssize(arguments)) continue;
      inputs[stage->argument] =
          Tensor::wrap(arguments[stage->argument], stage.shape(), stage->strides, stage.dtype());
    }
    std::vector<StageRef> wanted(results_.size());
    std::ranges::transform(results_, wanted.begin(), &Result::value);
    const std::vector<Tensor> values = interpret(program_, wanted, inputs);
    for (size_t k = 0; k < results_.size(); ++k) {
      const Result& result = results_[k];
      copyElements(values[k], Tensor::wrap(arguments[result.argument], result.value.shape(), result.strides,
                                           result.value.dtype()));
    }
  }

 private:
  Program program_;
  std::vector<Result> results_;  ///< After `program_`, so that it lets go of its stages first.
};

}  // namespace

std::unique_ptr<Executable> makeInterpreted(Program program, std::vector<Result> results) {
  return std::make_unique<InterpretedExecutable>(std::move(program), std::move(results));
}

}  // namespace frit
