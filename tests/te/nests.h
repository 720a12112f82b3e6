// Small loop nests, and ways to run and to schedule them.
#pragma once

#include <doctest/doctest.h>
#include <frit/frit.h>
#include <frit/ops.h>

#include <random>

#include "support/errors.h"
#include "support/fixtures.h"

namespace frit::test {

using te::VarHandle;
using Sizes = std::vector<int64_t>;

/// FRIT_TEST_SEED moves the seeds of random tests, for longer hunts.
std::mt19937 seededRandom();
/// Small integers, so that sums are exact in any order.
Tensor smallNumbers(const Sizes& sizes, DType dtype = DType::Float32, int seed = 1);
/// A compiler that is not there, so that nests and graphs are interpreted.
const FusionCompiler& noCompiler();
/// How much a counter grows during `action`.
int64_t growthOf(const std::string& counter, const std::function<void()>& action);

struct Problem {
  std::vector<te::BufHandle> inputs;
  std::vector<te::Tensor> tensors;  ///< The last is the output.
  std::vector<Tensor> data;
  Sizes outputSizes;

  te::LoopNest nest() const { return te::LoopNest({tensors.back()}); }
  Tensor run(const te::LoopNest& nest, const FusionCompiler& compiler = noCompiler()) const;
};

/// A matmul, a stencil, a softmax, a reduction and a gather in several dtypes, with `width` columns.
std::vector<Problem> problems(bool runTimeSizes, int64_t width = 5);

/// Tries one primitive, and returns its name if the nest took it. A refusal must change nothing.
std::string tryRandomPrimitive(te::LoopNest& nest, const Problem& problem, std::mt19937& random);

}  // namespace frit::test

#define CHECK_ERROR(action, part)                                       \
  do {                                                                  \
    const std::string message = frit::test::messageOf([&] { action; }); \
    CHECK_MESSAGE(message.find(part) != std::string::npos, message);    \
  } while (false)
