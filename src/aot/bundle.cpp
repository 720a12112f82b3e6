#include "aot/bundle.h"

#include <bit>
#include "aot/tables.h"
#include "base/tensor.h"
#include "runtime/internals.h"

namespace frit::aot {
namespace {

/// Writes values or reads them. One list of each struct's fields serves both directions.
class Archive {
 public:
  // For writing.
  std::string bytes;
  std::function<int64_t(const char*, int64_t)> keep;
  // For reading.
  const char* from = nullptr;
  const char* weights = nullptr;
  std::vector<Tensor>* tensors = nullptr;

  void operator()(auto&... values) { (pass(values), ...); }

 private:
  void pass(Bundle& b) { (*this)(b.graph, b.inputs, b.outputs, b.folded, b.forms); }
  void pass(TargetBundle& b) { (*this)(b.target, b.machine, b.kernels); }
  void pass(HostTarget& t) { (*this)(t.isa, t.vectorBytes, t.vectorRegisters, t.macros); }
  void pass(cpu::Machine& m) { (*this)(m.threads, m.cacheBytes, m.permitsTiles); }
  void pass(ArgumentType& a) { (*this)(a.isScalar, a.dtype, a.rank, a.quantization, a.value.bits); }
  void pass(FoldedConstant& c) { (*this)(c.stage, c.value); }
  void pass(StoredForm& f) { (*this)(f.weight, f.recipe, f.offset); }
  void pass(Digest& d) { (*this)(d.low, d.high); }
  void pass(Quantization& q) { (*this)(q.scale, q.zeroPoint); }
  void pass(ir::Graph& g) { (*this)(g.file, g.values, g.body, g.inputs, g.precision); }
  void pass(ir::ValueInfo& v) { (*this)(v.name, v.type); }
  void pass(ir::Type& t) { (*this)(t.kind, t.text, t.dtype, t.sizes, t.strides, t.role); }
  void pass(ir::Input& i) { (*this)(i.name, i.value, i.bound); }
  void pass(ir::Block& b) { (*this)(b.inputs, b.nodes, b.outputs); }
  void pass(ir::Node& n) {
    (*this)(n.op, n.inputs, n.outputs, n.attributes, n.blocks, n.line, n.callsSubgraph, n.pythonArguments,
            n.label);
  }

  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void pass(T& value) {
    if (from == nullptr) return putNumber(bytes, static_cast<int64_t>(value));
    value = static_cast<T>(built::takeNumber(from));
  }

  /// Writes the number, or returns the one that was written in its place.
  int64_t number(auto value) {
    auto passed = static_cast<int64_t>(value);
    pass(passed);
    return passed;
  }

  void pass(std::monostate& /*none*/) {}
  void pass(double& value) { value = std::bit_cast<double>(number(std::bit_cast<int64_t>(value))); }

  void pass(std::string& text) {
    const int64_t size = number(text.size());
    if (from == nullptr) return void(bytes += text);
    text.assign(from, size);
    from += size;
  }

  template <class T>
  static T blank() {
    if constexpr (std::is_same_v<T, Tensor>) {
      return emptyHost({0}, DType::Bool);
    } else {
      return T{};
    }
  }

  template <class T>
  void pass(std::vector<T>& items) {
    items.resize(number(items.size()));
    for (T& item : items) pass(item);
  }

  template <class T>
  void pass(std::optional<T>& item) {
    if (number(item.has_value()) != 0) pass(item ? *item : item.emplace(blank<T>()));
  }

  void pass(std::map<std::string, ir::Literal>& map) {
    std::vector<std::pair<std::string, ir::Literal>> entries(map.begin(), map.end());
    entries.resize(number(entries.size()));
    for (auto& [key, value] : entries) (*this)(key, value);
    map = {entries.begin(), entries.end()};
  }

  void pass(ir::Literal& literal) {
    pass(literal.form);
    passAlternative(literal.value, number(literal.value.index()));
  }

  template <class... Types>
  void passAlternative(std::variant<Types...>& value, int64_t index) {
    int64_t position = 0;
    if (from != nullptr)
      ((position++ == index ? void(value.template emplace<Types>(blank<Types>())) : void()), ...);
    std::visit([&](auto& held) { this->pass(held); }, value);
  }

  void pass(Tensor& tensor) {
    Shape sizes = tensor.sizes(), strides = tensor.strides();
    DType dtype = tensor.dtype();
    Quantization quantization = tensor.quantization();
    int64_t offset = 0;
    if (from == nullptr) {
      const ByteSpan span = byteSpan(sizes, strides, dtype);
      offset = keep(static_cast<const char*>(tensor.data()) + span.begin, span.end - span.begin) - span.begin;
    }
    (*this)(sizes, strides, dtype, quantization, offset);
    if (from == nullptr) return;
    tensor = Tensor::wrap(const_cast<char*>(weights) + offset, std::move(sizes), std::move(strides), dtype);
    if (isQuantized(dtype)) tensor = tensor.withQuantization(quantization);
    tensors->push_back(tensor);
  }
};

}  // namespace

ArgumentType ArgumentType::of(const std::vector<Argument>& arguments, size_t position) {
  if (const Tensor* tensor = Internals::tensor(arguments, position))
    return {false, tensor->dtype(), static_cast<int>(tensor->sizes().size()), tensor->quantization()};
  const auto [dtype, value] = Internals::scalar(arguments, position);
  return {.isScalar = true, .dtype = dtype, .value = value};
}

Argument ArgumentType::with(void* data, const Shape& sizes) const {
  if (isScalar && dtype == DType::Float64) return value.real();
  if (isScalar) return dtype == DType::Bool ? Argument(value.integer() != 0) : Argument(value.integer());
  const Tensor tensor = Tensor::wrap(data, sizes, contiguousStrides(sizes), dtype);
  return isQuantized(dtype) ? tensor.withQuantization(quantization) : tensor;
}

void putNumber(std::string& bytes, int64_t number) {
  uint64_t bits = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
  for (; bits >= 128; bits >>= 7) bytes += static_cast<char>(bits | 128);
  bytes += static_cast<char>(bits);
}

std::string pack(Bundle bundle, const std::function<int64_t(const char*, int64_t)>& keep) {
  Archive archive{.keep = keep};
  archive(bundle);
  return std::move(archive.bytes);
}

std::string pack(TargetBundle bundle) {
  Archive archive;
  archive(bundle);
  return std::move(archive.bytes);
}

Bundle unpackBundle(const char* bytes, const char* weights, std::vector<Tensor>& tensors) {
  Bundle bundle;
  Archive{.from = bytes, .weights = weights, .tensors = &tensors}(bundle);
  return bundle;
}

TargetBundle unpackTarget(const char* bytes) {
  TargetBundle bundle;
  Archive{.from = bytes}(bundle);
  return bundle;
}

}  // namespace frit::aot
