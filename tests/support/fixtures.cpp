#include "support/fixtures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/dtype.h"
#include "base/shape.h"

namespace frit::test {
namespace {

using Json = nlohmann::json;

constexpr const char* kFixtureFolder = FRIT_SOURCE_DIR "/tests/ops/fixtures";

Tensor decodeTensor(const Json& entry) {
  auto bytes = std::make_shared<std::vector<uint8_t>>(entry.at(3).get_binary());
  return Tensor::wrap(bytes->data(), entry.at(1), entry.at(2), entry.at(0), {}, bytes);
}

FixtureInput decodeInput(const Json& input, const Json& tensors) {
  if (!input.is_array()) return decodeTensor(tensors.at(input.get<size_t>()));
  const Json& number = input.at(0);
  if (number.is_boolean()) return number.get<bool>();
  if (number.is_number_float()) return number.get<double>();
  return number.get<int64_t>();
}

std::optional<double> decodeBound(const Json& bound) {
  return bound.is_null() ? std::nullopt : std::optional(bound.get<double>());
}

Fixture decodeFixture(const Json& row, const Json& entry, const Json& tensors) {
  Fixture fixture{
      .op = row.at("op"),
      .dtype = entry.at(0),
      .parameters = row.at("parameters"),
      .body = row.at("body"),
      .results = row.at("results"),
      .fails = entry.at(2).is_null(),
      .tolerance = {decodeBound(row.at("rtol")), decodeBound(row.at("atol")), row.at("signed_zeros")}};
  for (const Json& input : entry.at(1)) fixture.inputs.push_back(decodeInput(input, tensors));
  for (const size_t output : entry.at(2)) fixture.outputs.push_back(decodeTensor(tensors.at(output)));
  for (const Json& change : entry.at(3)) {
    fixture.mutated.emplace_back(change.at(0), decodeTensor(tensors.at(change.at(1).get<size_t>())));
  }
  return fixture;
}

double defaultRelativeTolerance(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 1e-3;
    case DType::BFloat16: return 1.6e-2;
    case DType::Float32: return 1.3e-6;
    default: return 1e-7;
  }
}

bool isWithin(double actual, double expected, DType dtype, const Tolerance& tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (actual == expected) return !tolerance.signedZeros || std::signbit(actual) == std::signbit(expected);
  const double absolute = tolerance.absolute.value_or(dtype == DType::Float64 ? 1e-7 : 1e-5);
  const double relative = tolerance.relative.value_or(defaultRelativeTolerance(dtype));
  return std::isfinite(expected) && std::abs(actual - expected) <= absolute + relative * std::abs(expected);
}

Scalar scalarAt(const Tensor& tensor, const Shape& position) {
  const int64_t offset =
      std::inner_product(position.begin(), position.end(), tensor.strides().begin(), int64_t{0});
  return readElement(tensor.data(), tensor.dtype(), offset);
}

}  // namespace

std::vector<std::string> fixtureFamilies() {
  std::vector<std::string> families;
  for (const auto& file : std::filesystem::directory_iterator(kFixtureFolder))
    families.push_back(file.path().stem());
  std::ranges::sort(families);
  return families;
}

std::vector<std::string> cudaFixtureFamilies() {
  std::vector<std::string> families = fixtureFamilies();
  std::erase(families, "programs");
  return families;
}

std::vector<Fixture> loadFixtures(const std::string& family) {
  const Json file = Json::from_msgpack(
      std::ifstream(fmt::format("{}/{}.msgpack", kFixtureFolder, family), std::ios::binary));
  std::vector<Fixture> fixtures;
  std::ifstream errors(errorsFile(family));
  int number = 0;
  for (const Json& row : file.at("rows")) {
    for (const Json& entry : row.at("cases")) {
      fixtures.push_back(decodeFixture(row, entry, file.at("tensors")));
      fixtures.back().row = number;
      if (fixtures.back().fails) std::getline(errors, fixtures.back().error);
    }
    ++number;
  }
  return fixtures;
}

std::string errorsFile(const std::string& family) {
  return fmt::format("{}/tests/ops/errors/{}.txt", FRIT_SOURCE_DIR, family);
}

std::string errorLine(const Fixture& fixture, const std::string& message) {
  const size_t place = message.find(" (");
  const size_t end = message.find("): ");
  const std::string text =
      place < end && end != std::string::npos ? message.substr(0, place) + message.substr(end + 1) : message;
  return fmt::format("{} {}", name(fixture.dtype), text);
}

std::string errorDifference(const Fixture& fixture, const std::string& message) {
  if (!fixture.fails) return message;
  const std::string line = errorLine(fixture, message);
  return line == fixture.error ? "" : fmt::format("got the error '{}', expected '{}'", line, fixture.error);
}

std::string graphText(std::span<const Fixture> fixtures) {
  std::string parameters;
  std::string body;
  std::string results;
  for (size_t k = 0; k < fixtures.size(); ++k) {
    const auto append = [&](std::string& whole, const char* separator, const std::string& part) {
      if (!whole.empty() && !part.empty()) whole += separator;
      for (const char c : part) whole += c == '%' ? fmt::format("%f{}.", k) : std::string(1, c);
    };
    append(parameters, ", ", fixtures[k].parameters);
    append(body, "", fixtures[k].body);
    append(results, ", ", fixtures[k].results);
  }
  return fmt::format("graph({}):\n{}  return ({})\n", parameters, body, results);
}

std::string describe(const Fixture& fixture) {
  return fmt::format("{} in {}, row {}:\n{}", fixture.op, name(fixture.dtype), fixture.row,
                     graphText({&fixture, 1}));
}

std::string difference(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const DType dtype = expected.dtype();
  if (actual.dtype() != dtype || actual.sizes() != expected.sizes()) {
    return fmt::format("got {}{}, expected {}{}", name(actual.dtype()), str(actual.sizes()), name(dtype),
                       str(expected.sizes()));
  }
  Shape position(expected.sizes().size());
  for (bool more = expected.numel() > 0; more; more = advance(position, expected.sizes())) {
    const Scalar got = scalarAt(actual, position);
    const Scalar want = scalarAt(expected, position);
    if (isFloating(dtype) ? isWithin(got.real(), want.real(), dtype, tolerance) : got == want) continue;
    const auto show = [&](Scalar value) {
      return isFloating(dtype) ? fmt::format("{}", value.real()) : fmt::format("{}", value.integer());
    };
    return fmt::format("at {} got {}, expected {}", str(position), show(got), show(want));
  }
  return {};
}

std::string outcomeDifference(const Fixture& fixture, std::span<const Tensor> outputs,
                              std::span<const Tensor> inputs) {
  if (fixture.fails) return "expected an error";
  if (outputs.size() != fixture.outputs.size()) {
    return fmt::format("got {} outputs, expected {}", outputs.size(), fixture.outputs.size());
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    const std::string fault = difference(outputs[k], fixture.outputs[k], fixture.tolerance);
    if (!fault.empty()) return fmt::format("output {}: {}", k, fault);
  }
  for (const auto& [position, value] : fixture.mutated) {
    const std::string fault = difference(inputs[position], value, fixture.tolerance);
    if (!fault.empty()) return fmt::format("input {}: {}", position, fault);
  }
  return {};
}

}  // namespace frit::test
