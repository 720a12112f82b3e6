// Checks generated kernels against PyTorch.
#include <doctest/doctest.h>

#include "support/compiled_fixtures.h"
#include "support/unfused.h"

namespace frit::test {
namespace {

constexpr int kRowStride = 5;

void checkCompiled(const FusionCompiler& compiler, bool everything) {
  REQUIRE(FusionCompiler().canCompileOnCPU());
  for (const std::string& family : fixtureFamilies()) {
    SUBCASE(family.c_str()) {
      const std::vector<Fixture> all = loadFixtures(family);
      const std::vector<Fixture> chosen = everything ? all : sampleFixtures(all, kRowStride);
      REQUIRE_FALSE(chosen.empty());
      for (const std::string& fault : compiledFaults(compiler, chosen)) CHECK_MESSAGE(false, fault);
    }
  }
}

TEST_CASE("kernels give PyTorch's results for a sample of the fixtures") {
  checkCompiled(FusionCompiler(), false);
}

TEST_CASE("the unfused kernel gives PyTorch's results for all fixtures") {
  checkCompiled(compilerWith(Kernels::UnfusedAndMethods), true);
}

// This takes minutes. Run it with `ops_tests --no-skip`.
TEST_CASE("kernels give PyTorch's results for all fixtures" * doctest::skip()) {
  checkCompiled(FusionCompiler(), true);
}

}  // namespace
}  // namespace frit::test
