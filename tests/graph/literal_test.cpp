#include <cmath>
#include <limits>

#include "helpers.h"

namespace frit::test {
namespace {

using Reals = std::vector<double>;
using Literals = std::vector<ir::Literal>;

std::string constantGraph(const std::string& type, const std::string& value) {
  return "graph():\n  %c : " + type + " = prim::Constant[value=" + value + "]()\n  return (%c)\n";
}

/// The constant as it is after a trip through the printer too.
template <class T>
T constantOf(const std::string& type, const std::string& value) {
  const Graph graph = reparse(Graph::parse(constantGraph(type, value)));
  return std::get<T>(irOf(graph).body.nodes[0].attributes.at("value").value);
}

void checkTensor(const std::string& type, const std::string& value, DType dtype, const Shape& sizes,
                 const Reals& elements) {
  CAPTURE(value);
  const auto tensor = constantOf<Tensor>(type, value);
  CHECK(tensor.dtype() == dtype);
  CHECK(tensor.sizes() == sizes);
  CHECK(elementsOf(tensor) == elements);
}

TEST_CASE("the declared type decides what a number is") {
  CHECK(constantOf<bool>("bool", "1"));
  CHECK(!constantOf<bool>("bool", "0"));
  CHECK(constantOf<int64_t>("int", "9223372036854775807") == std::numeric_limits<int64_t>::max());
  CHECK(constantOf<int64_t>("int", "-9223372036854775808") == std::numeric_limits<int64_t>::min());
  CHECK(constantOf<double>("float", "10000000000") == 1e10);
  CHECK(constantOf<double>("float", "3.") == 3);
  CHECK(constantOf<double>("float", "1e+20") == 1e20);
  CHECK(constantOf<double>("float", "0.10000000000000001") == 0.1);
  CHECK(constantOf<double>("float", "4.9406564584124654e-324") == std::numeric_limits<double>::denorm_min());
  CHECK(constantOf<double>("float", "-inf") == -INFINITY);
  CHECK(std::signbit(constantOf<double>("float", "-0.")));
  CHECK(std::isnan(constantOf<double>("float", "nan")));
  CHECK(constantOf<double>("Scalar", "2.") == 2);
  CHECK(constantOf<int64_t>("Scalar", "2") == 2);
  CHECK(constantOf<std::string>("complex", "1.+2.j") == "1.+2.j");
}

TEST_CASE("strings, lists and tuples") {
  CHECK(constantOf<std::string>("str", R"("a\"b\n#c\\ \001")") == "a\"b\n#c\\ \1");
  CHECK(constantOf<std::string>("str", R"x("\0)+\/.)")x") == R"x(\0)+\/.))x");
  CHECK(constantOf<Literals>("int[]", "annotate(List[int], [])").empty());
  CHECK(std::get<double>(constantOf<Literals>("float[]", "[1.5, 2]")[1].value) == 2);
  CHECK(std::get<bool>(constantOf<Literals>("bool[]", "[False, True]")[1].value));
  CHECK(std::get<std::string>(constantOf<Literals>("str[]", R"(["a", "]"])")[1].value) == "]");
  const auto tuple = constantOf<Literals>("(int, float)", "(1, 2.)");
  CHECK(std::get<int64_t>(tuple[0].value) == 1);
  CHECK(std::get<double>(tuple[1].value) == 2);
}

TEST_CASE("tensor constants") {
  checkTensor("Tensor", "{2}", DType::Int64, {}, {2});
  checkTensor("Tensor", "{2.5}", DType::Float64, {}, {2.5});
  checkTensor("Tensor", "{-0}", DType::Float64, {}, {0});
  checkTensor("Double(device=cpu)", "{2}", DType::Float64, {}, {2});
  checkTensor("Half(1, strides=[1])", "{inf}", DType::Float16, {1}, {INFINITY});
  checkTensor("Bool(device=cpu)", "{1}", DType::Bool, {}, {1});
  checkTensor("Tensor", "[ CPUFloatType{0} ]", DType::Float32, {0}, {});
  checkTensor("Tensor", " 1  2  3 -4 [ CPUIntType{2,2} ]", DType::Int32, {2, 2}, {1, 2, 3, -4});
  checkTensor("Tensor", "0.01 *  1.0000  2.0000 [ CPUDoubleType{2} ]", DType::Float64, {2}, {0.01, 0.02});
  checkTensor("Tensor", "(1,1,.,.) =  100 *  0.5000  (2,1,.,.) =  -0.2500 [ CPUFloatType{2,1,1,1} ]",
              DType::Float32, {2, 1, 1, 1}, {50, -0.25});
  checkTensor("Tensor", "Columns 1 to 2 1.5 2.5  Columns 3 to 3-3.5 [ CUDAFloatType{1,3} ]", DType::Float32,
              {1, 3}, {1.5, 2.5, -3.5});
  CHECK(*constantOf<Tensor>("Long(device=cpu)", "{9007199254740993}").data<int64_t>() == 9007199254740993);
}

TEST_CASE("a constant must fit its type") {
  const auto error = [](const char* type, const char* value) {
    return parseError(constantGraph(type, value));
  };
  CHECK(error("int", "2.5").starts_with("line 2: expected a 64-bit integer"));
  CHECK(error("int", "9223372036854775808").starts_with("line 2: expected a 64-bit integer"));
  CHECK(error("float", "2,5").starts_with("line 2: expected '='"));
  CHECK(error("Byte()", "{256}") == "line 2: expected a value of dtype uint8, found 256");
  CHECK(error("Float(3)", "{1}") == "line 2: expected 3 elements for shape [3], found 1");
  CHECK(error("Tensor", "1 [ CPUFloatType{1000000000000} ]").ends_with("for shape [1000000000000], found 1"));
}

}  // namespace
}  // namespace frit::test
