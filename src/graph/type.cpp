#include "graph/type.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "graph/number.h"

namespace frit::ir {
namespace {

/// In the order of DType.
constexpr std::array<std::string_view, 12> kTorchNames = {
    "Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double", "QUInt8", "QInt8"};

bool isContainer(std::string_view name) {
  return name == "Dict" || name == "NamedTuple" || name == "Union" || name == "Future" || name == "Await" ||
         name == "RRef";
}

/// A size or a stride. An unknown one is -1.
int64_t readExtent(Reader& reader) {
  if (reader.accept("*")) return -1;
  if (reader.accept("SS(")) {
    readInteger(reader, "the number of a symbolic size");
    reader.expect(")");
    return -1;
  }
  if (reader.sees("-")) reader.expected("a size");
  return readInteger(reader, "a size");
}

/// Reads `2, 3, strides=[3, 1], device=cpu)`.
void readTensorDetails(Reader& reader, Type& type) {
  Shape sizes;
  reader.list(")", [&] {
    const std::string_view key = reader.peek();
    if (key.empty() || isDigit(key[0]) || key == "SS") {
      sizes.push_back(readExtent(reader));
      return;
    }
    reader.expect(key);
    reader.expect("=");
    if (key == "strides") {
      reader.expect("[");
      Shape& strides = type.strides.emplace();
      reader.list("]", [&] { strides.push_back(readExtent(reader)); });
    } else if (key == "role") {
      type.role = reader.accept("weight") ? Type::Role::Weight : Type::Role::Example;
      if (type.role == Type::Role::Example) reader.expect("example");
    } else {
      reader.word("a value", ":");
    }
  });
  Shape known = sizes;
  std::replace(known.begin(), known.end(), -1, 1);
  checkedNumel(reader, known);
  // `Float(device=cpu)` has rank 0, whereas `Tensor(device=cpu)` may have any.
  if (type.dtype || !sizes.empty()) type.sizes = std::move(sizes);
}

void skipType(Reader& reader);

/// Reads the members of a tuple or a container, `values : Tensor, int)`.
void skipMembers(Reader& reader) {
  reader.list(")", [&] {
    skipType(reader);
    if (reader.accept(":")) skipType(reader);
  });
}

/// All but Type::text.
Type readStructure(Reader& reader) {
  Type type{Type::Kind::Other};
  if (reader.accept("(")) {
    skipMembers(reader);
  } else {
    const std::string_view name = reader.word("a type");
    type = namedType(name);
    if (reader.touches("(") && reader.accept("(")) {
      if (isContainer(name)) {
        skipMembers(reader);
      } else {
        type.kind = Type::Kind::Tensor;  // even if its dtype is one that Frit lacks
        readTensorDetails(reader, type);
      }
    }
  }
  while (reader.accept("[]") || reader.accept("?")) type = {Type::Kind::Other};
  return type;
}

void skipType(Reader& reader) { readStructure(reader); }

}  // namespace

Type readType(Reader& reader) {
  const size_t start = reader.position();
  Type type = readStructure(reader);
  type.text = reader.since(start);
  return type;
}

Type namedType(std::string_view name) {
  Type type{Type::Kind::Other, std::string(name), dtypeOfTorchName(name)};
  if (type.dtype || name == "Tensor") type.kind = Type::Kind::Tensor;
  if (name == "int" || name == "SymInt") type.kind = Type::Kind::Int;
  if (name == "float") type.kind = Type::Kind::Float;
  if (name == "bool") type.kind = Type::Kind::Bool;
  if (name == "Scalar") type.kind = Type::Kind::Scalar;
  if (name == "NoneType" || name == "None") type.kind = Type::Kind::None;
  if (name.starts_with("__torch__.")) type.kind = Type::Kind::Module;
  return type;
}

Type tensorType(DType dtype, const Shape& sizes) {
  numel(sizes);  // checks the limits
  const Shape strides = contiguousStrides(sizes);
  const std::string layout =
      sizes.empty() ? "" : fmt::format("{}, strides={}, ", fmt::join(sizes, ", "), str(strides));
  return {Type::Kind::Tensor, fmt::format("{}({}requires_grad=0, device=cpu)", torchName(dtype), layout),
          dtype, sizes, strides};
}

void checkWeight(const std::string& weight, const Type& type, DType dtype, const Shape& sizes) {
  if (!type.dtype || !type.sizes || (dtype == type.dtype && sizes == type.sizes)) return;
  fail("the weight {} is {} {}, but the export needs {} {}", weight, name(dtype), str(sizes),
       name(*type.dtype), str(*type.sizes));
}

bool holdsTensor(const Type& type) { return type.kind == Type::Kind::Tensor || type.text == "Tensor?"; }

std::string_view torchName(DType dtype) { return kTorchNames.at(static_cast<size_t>(dtype)); }

std::optional<DType> dtypeOfTorchName(std::string_view name) {
  const auto* found = std::ranges::find(kTorchNames, name);
  if (found == kTorchNames.end()) return std::nullopt;
  return static_cast<DType>(found - kTorchNames.begin());
}

}  // namespace frit::ir
