// The example in docs/contributing.md.
#include <doctest/doctest.h>

#include "ops/common/elementwise.h"
#include "support/manual.h"
#include "support/tensors.h"

namespace frit::test {

TEST_CASE("an op is added as the page for contributors says") {
  checkExamples("docs/contributing.md", "tests/te/contributing_test.cpp");
  extendRegistry([](Registrar& registrar) {
    addElementwise(registrar, "aten::softsign(Tensor self)", Takes::AsFloats,
                   [](const Elements& x) { return x[0] / (1 + abs(x[0])); });
  });
  Graph graph;
  graph.output(graph.call("aten::softsign", {graph.input("x")}));
  const Tensor x = ramp({3}, DType::Int32, -3, 2);
  CHECK(valuesOf(getOrCompile(graph, {x})->run({x})[0]) == std::vector<double>{-0.75, -0.5, 0.5});
}

}  // namespace frit::test
