// Tensor constants. PyTorch prints a lone element as `{0.797885}`, with six significant digits, and a few
// elements as a table with four decimals. Frit prints the same forms with all their digits.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/tensor.h"
#include "graph/literal.h"
#include "graph/number.h"
#include "graph/type.h"

namespace frit::ir {
namespace {

enum class Layout { Lone, Table };

struct Element {
  Scalar value;
  DType dtype;  ///< Int64 or Float64.
};

/// Whether `token` uses every digit that PyTorch prints, and is no short binary fraction such as 0.0625.
bool looksRounded(std::string_view token, Layout layout) {
  const std::string_view digits = token.substr(0, token.find('e'));
  const size_t point = digits.find('.');
  if (point == std::string_view::npos || digits.ends_with('0')) return false;
  const double value = toNumber<double>(token).value_or(0);
  if (digits == token && std::fmod(value, 1.0 / 256) == 0) return false;
  if (layout == Layout::Table && digits.size() - point - 1 == 4) return true;
  const size_t first = std::min(digits.find_first_of("123456789"), digits.size());
  return std::count_if(digits.begin() + first, digits.end(), isDigit) == 6;
}

Element readElementText(Reader& reader, Layout layout) {
  const std::string_view token = reader.peek(kSigns);
  if (token != "-0" && toNumber<int64_t>(token)) {
    return {Scalar::ofInteger(readInteger(reader, "a number")), DType::Int64};
  }
  const auto value = readNumber<double>(reader, "an element of a tensor");
  if (looksRounded(token, layout)) reader.warnOfRounding(token);
  return {Scalar::ofReal(value), DType::Float64};
}

double realOf(const Element& element) { return convert(element.value, element.dtype, DType::Float64).real(); }

Tensor tensorOf(const Reader& reader, const std::vector<Element>& elements, const Shape& sizes, DType dtype) {
  if (isQuantized(dtype)) reader.fail("quantized constants are not supported; make the tensor an input");
  if (checkedNumel(reader, sizes) != std::ssize(elements)) {
    reader.fail(fmt::format("expected {} elements for shape {}, found {}", numel(sizes), str(sizes),
                            elements.size()));
  }
  Tensor tensor = emptyHost(sizes, dtype);
  int64_t offset = 0;
  for (const Element& element : elements) {
    const Scalar value = convert(element.value, element.dtype, dtype);
    if (!isFloating(dtype) && realOf({value, DType::Int64}) != realOf(element)) {
      reader.fail(fmt::format("expected a value of dtype {}, found {}", name(dtype), realOf(element)));
    }
    writeElement(tensor.data(), dtype, offset++, value);
  }
  return tensor;
}

/// The shape that `{x}` has under an annotation.
Shape loneShape(const Type& type) {
  Shape sizes = type.sizes.value_or(Shape());
  std::replace(sizes.begin(), sizes.end(), -1, 1);
  return sizes;
}

/// Reads up to the `[` that ends a table. A heading starts a new part, and a part may start with a factor.
std::vector<Element> readTable(Reader& reader) {
  std::vector<Element> elements;
  std::optional<double> factor;
  while (!reader.accept("[")) {
    if (reader.sees("(")) {  // (1,1,.,.) =
      reader.skipBrackets('(', ')');
      reader.expect("=");
      factor.reset();
    } else if (reader.accept("Columns")) {  // Columns 1 to 8
      reader.word("a column");
      reader.expect("to");
      reader.word("a column");
    } else if (const Element element = readElementText(reader, Layout::Table); reader.accept("*")) {
      factor = realOf(element);
    } else {
      reader.countItem();
      elements.push_back(factor ? Element{Scalar::ofReal(*factor * realOf(element)), DType::Float64}
                                : element);
    }
  }
  return elements;
}

/// Reads `CPUFloatType`.
DType readTableDType(Reader& reader) {
  constexpr std::string_view kSuffix = "Type";
  const std::string_view token = reader.peek();
  for (const std::string_view prefix : {"CPU", "CUDA", "QuantizedCPU"}) {
    if (!token.starts_with(prefix) || !token.ends_with(kSuffix)) continue;
    const auto dtype =
        dtypeOfTorchName(token.substr(prefix.size(), token.size() - prefix.size() - kSuffix.size()));
    if (dtype && reader.accept(token)) return *dtype;
  }
  reader.expected("a tensor type such as CPUFloatType");
}

std::string printElement(const Tensor& tensor, int64_t offset, Layout layout) {
  const Scalar value = readElement(tensor.data(), tensor.dtype(), offset);
  if (!isFloating(tensor.dtype())) return std::to_string(value.integer());
  std::string text = printReal(value.real());
  // One more digit than PyTorch prints shows that the number is exact.
  if (looksRounded(text, layout)) text.insert(std::min(text.find('e'), text.size()), "0");
  return text;
}

}  // namespace

Tensor readTensor(Reader& reader, const Type& type) {
  if (reader.accept("{")) {
    const Element element = readElementText(reader, Layout::Lone);
    reader.expect("}");
    return tensorOf(reader, {element}, loneShape(type), type.dtype.value_or(element.dtype));
  }
  const std::vector<Element> elements = readTable(reader);
  const DType dtype = readTableDType(reader);
  Shape sizes;
  reader.expect("{");
  reader.list("}", [&] { sizes.push_back(readInteger(reader, "a size")); });
  Tensor tensor = tensorOf(reader, elements, sizes, dtype);
  reader.expect("]");
  return tensor;
}

std::string printTensor(const Tensor& tensor, const Type& type) {
  const DType implied = type.dtype.value_or(isFloating(tensor.dtype()) ? DType::Float64 : DType::Int64);
  if (tensor.numel() == 1 && tensor.sizes() == loneShape(type) && tensor.dtype() == implied) {
    return "{" + printElement(tensor, 0, Layout::Lone) + "}";
  }
  std::string text;
  for (int64_t offset = 0; offset < tensor.numel(); ++offset) {
    text += printElement(tensor, offset, Layout::Table) + " ";
  }
  return fmt::format("{}[ CPU{}Type{{{}}} ]", text, torchName(tensor.dtype()),
                     fmt::join(tensor.sizes(), ","));
}

}  // namespace frit::ir
