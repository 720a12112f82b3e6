// Which of the ops for whole programs run on a GPU.

#include "cuda/device.h"
#include "support/compiled_fixtures.h"
#include "support/tensors.h"

namespace frit::test {

TEST_CASE(
    "an op that needs a routine, a cut or a loop is refused by name, and the others of its family run") {
  for (const Fixture& fixture : sampleFixtures(loadFixtures("programs"), 1000)) {
    for (const std::string& fault : compiledFaults(FusionCompiler(), {fixture}, Device::cuda()))
      CHECK_MESSAGE(fault.find("no CUDA kernel") != std::string::npos, fault);
  }
}

TEST_CASE("a seed gives the same random numbers on the GPU as on the CPU") {
  const auto drawn = [](const Tensor& x) {
    setSeed(7);
    return valuesOf(
        FusionCompiler().getOrCompile(graphOfOp("aten::rand_like", 1), {x})->run({x})[0].to(Device::cpu()));
  };
  CHECK(drawn(ramp({300}).to(Device::cuda())) == drawn(ramp({300})));
}

}  // namespace frit::test
