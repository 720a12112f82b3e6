// The field numbers are those of onnx.proto. A field with another wire type than its own is passed over, as
// protobuf's own parsers do.
#include "onnx/proto.h"

#include <bit>

#include "base/error.h"
#include "onnx/elements.h"
#include "onnx/wire.h"

namespace frit::onnx::proto {
namespace {

/// Two bytes of a file can ask for a struct of hundreds. The largest real models have a tenth as many parts.
constexpr int64_t kMaxParts = 4'000'000;

constexpr uint64_t number(int field) { return keyOf(field, Wire::Varint); }
constexpr uint64_t bytes(int field) { return keyOf(field, Wire::Bytes); }
constexpr uint64_t fixed32(int field) { return keyOf(field, Wire::Fixed32); }
constexpr uint64_t fixed64(int field) { return keyOf(field, Wire::Fixed64); }

std::string_view domainOf(Message& message) {
  const std::string_view domain = message.text();
  return domain == "ai.onnx" ? "" : domain;
}

/// A repeated field comes one number at a time, or packed.
void eachInteger(Message& message, const auto& take) {
  if (message.wire() == Wire::Varint) return take(message.integer());
  for (Message packed = message.inner(); !packed.empty();) take(packed.integer());
}

std::pair<std::string_view, std::string_view> readEntry(Message message) {
  std::pair<std::string_view, std::string_view> entry;
  while (message.next()) {
    switch (message.key()) {
      case bytes(1): entry.first = message.text(); break;
      case bytes(2): entry.second = message.text(); break;
      default: message.skip();
    }
  }
  return entry;
}

void readOpset(Message message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.key()) {
      case bytes(1): domain = domainOf(message); break;
      case number(2): version = message.integer(); break;
      default: message.skip();
    }
  }
  opsets[domain] = version;
}

std::vector<Dimension> readShape(Message message) {
  std::vector<Dimension> shape;
  while (message.next(bytes(1))) {
    if (shape.size() == kMaxRank) fail("a shape has more than {} dimensions", kMaxRank);
    Dimension& dimension = shape.emplace_back();
    for (Message fields = message.inner(); fields.next();) {
      switch (fields.key()) {
        case number(1): dimension.size = std::max<int64_t>(fields.integer(), -1); break;
        case bytes(2): dimension.name = fields.text(); break;
        default: fields.skip();
      }
    }
  }
  return shape;
}

Type readTensorType(Message message) {
  Type type;
  while (message.next()) {
    switch (message.key()) {
      case number(1): type.elementType = static_cast<int>(message.integer()); break;
      case bytes(2): type.shape = readShape(message.inner()); break;
      default: message.skip();
    }
  }
  type.text = fmt::format("tensor({})", elementName(type.elementType));
  return type;
}

void checkDepth(int depth) {
  if (depth > kMaxDepth) fail("graphs or types are nested more than {} deep", kMaxDepth);
}

Type readType(Message message, int depth) {
  checkDepth(depth);
  const auto inner = [&] {
    Message wrapper = message.inner();
    return wrapper.next(bytes(1)) ? readType(wrapper.inner(), depth + 1) : Type();
  };
  Type type;
  while (message.next()) {
    switch (message.key()) {
      case bytes(1): type = readTensorType(message.inner()); break;
      case bytes(4):
        type = inner();
        if (type.isSequence || type.isOptional) type.elementType = 0;
        type.isSequence = true;
        type.text = "seq(" + type.text + ")";
        break;
      case bytes(9):
        type = inner();
        type.isOptional = true;
        type.text = "optional(" + type.text + ")";
        break;
      case bytes(5):
      case bytes(8): type = {message.key() == bytes(5) ? "map" : "sparse_tensor"}; [[fallthrough]];
      default: message.skip();
    }
  }
  return type;
}

Port readPort(Message message) {
  Port port;
  while (message.next()) {
    switch (message.key()) {
      case bytes(1): port.name = message.text(); break;
      case bytes(2): port.type = readType(message.inner(), 0); break;
      default: message.skip();
    }
  }
  return port;
}

class ModelReader {
 public:
  Model readModel(Message message) {
    Model model;
    bool hasGraph = false;
    while (next(message)) {
      switch (message.key()) {
        case bytes(2): model.producer = message.text(); break;
        case bytes(4): model.domain = message.text(); break;
        case number(5): model.version = message.integer(); break;
        case bytes(6): model.description = message.text(); break;
        case bytes(7):
          model.graph = readGraph(message.inner(), 0);
          hasGraph = true;
          break;
        case bytes(8): readOpset(message.inner(), model.opsets); break;
        case bytes(14): model.metadata.insert(readEntry(message.inner())); break;
        case bytes(25): model.functions.push_back(readFunction(message.inner())); break;
        default: message.skip();
      }
    }
    if (!hasGraph) fail("it holds no graph, so it is not an ONNX model");
    if (model.opsets.empty()) fail("it names no opset, so it is cut short or is not an ONNX model");
    return model;
  }

 private:
  void count() {
    if (++parts_ > kMaxParts) fail("it has more than {} nodes, names and attributes", kMaxParts);
  }

  bool next(Message& message) {
    count();
    return message.next();
  }

  Tensor readTensor(std::string_view whole) {
    Tensor tensor{.message = whole};
    for (Message message(whole); message.next();) {
      switch (message.key()) {
        case number(1):
        case bytes(1):
          eachInteger(message, [&](int64_t size) {
            if (tensor.sizes.size() == kMaxRank) fail("a tensor has more than {} dimensions", kMaxRank);
            tensor.sizes.push_back(size);
          });
          break;
        case number(2): tensor.elementType = static_cast<int>(message.integer()); break;
        case bytes(8): tensor.name = message.text(); break;
        case bytes(9): tensor.bytes = message.text(); break;
        case bytes(13):
          count();
          tensor.external.insert(readEntry(message.inner()));
          break;
        case number(14): tensor.isExternal = message.integer() == 1; break;
        default: message.skip();
      }
    }
    return tensor;
  }

  std::pair<std::string_view, Attribute> readAttribute(Message message, int depth) {
    enum Kind { kFloat = 1, kInteger, kString, kFloats = 6, kIntegers, kStrings };
    std::string_view name;
    Attribute attribute;
    int kind = 0;
    std::vector<ir::Literal> items;
    const auto addItem = [&](auto item) {
      count();
      items.push_back({std::move(item)});
    };
    while (next(message)) {
      switch (message.key()) {
        case bytes(1): name = message.text(); break;
        case fixed32(2): attribute.value = {double{message.fixed<float>()}}; break;
        case number(3): attribute.value = {message.integer()}; break;
        case bytes(4): attribute.value = {std::string(message.text())}; break;
        case bytes(5): attribute.tensor = std::make_shared<Tensor>(readTensor(message.text())); break;
        case bytes(6):
          attribute.graph = std::make_shared<Graph>(readGraph(message.inner(), depth + 1));
          break;
        case fixed32(7): addItem(double{message.fixed<float>()}); break;
        case bytes(7):
          for (Message packed = message.inner(); !packed.empty();) addItem(double{packed.fixed<float>()});
          break;
        case number(8):
        case bytes(8): eachInteger(message, addItem); break;
        case bytes(9): addItem(std::string(message.text())); break;
        case number(20): kind = static_cast<int>(message.integer()); break;
        case bytes(21): attribute.reference = message.text(); break;
        default: message.skip();
      }
    }
    // Some writers leave out a value that is zero or empty.
    if (!items.empty() || (kind >= kFloats && kind <= kStrings)) attribute.value = {std::move(items)};
    if (std::holds_alternative<std::monostate>(attribute.value.value)) {
      if (kind == kFloat) attribute.value = {0.0};
      if (kind == kInteger) attribute.value = {int64_t{0}};
      if (kind == kString) attribute.value = {std::string()};
    }
    return {name, std::move(attribute)};
  }

  Node readNode(Message message, int depth) {
    Node node;
    while (next(message)) {
      switch (message.key()) {
        case bytes(1): node.inputs.push_back(message.text()); break;
        case bytes(2): node.outputs.push_back(message.text()); break;
        case bytes(3): node.name = message.text(); break;
        case bytes(4): node.op = message.text(); break;
        case bytes(5): node.attributes.insert(readAttribute(message.inner(), depth)); break;
        case bytes(7): node.domain = domainOf(message); break;
        case bytes(8): node.overload = message.text(); break;
        default: message.skip();
      }
    }
    if (node.op.empty()) fail("a node has no op");
    return node;
  }

  Graph readGraph(Message message, int depth) {
    checkDepth(depth);
    Graph graph;
    while (next(message)) {
      switch (message.key()) {
        case bytes(1): graph.nodes.push_back(readNode(message.inner(), depth)); break;
        case bytes(2): graph.name = message.text(); break;
        case bytes(5): graph.initializers.push_back(readTensor(message.text())); break;
        case bytes(10): graph.description = message.text(); break;
        case bytes(11): graph.inputs.push_back(readPort(message.inner())); break;
        case bytes(12): graph.outputs.push_back(readPort(message.inner())); break;
        case bytes(15): fail("sparse initializers are not supported");
        default: message.skip();
      }
    }
    return graph;
  }

  Function readFunction(Message message) {
    Function function;
    while (next(message)) {
      switch (message.key()) {
        case bytes(1): function.body.name = message.text(); break;
        case bytes(4): function.body.inputs.push_back({message.text()}); break;
        case bytes(5): function.body.outputs.push_back({message.text()}); break;
        case bytes(7): function.body.nodes.push_back(readNode(message.inner(), 0)); break;
        case bytes(9): readOpset(message.inner(), function.opsets); break;
        case bytes(10): function.domain = domainOf(message); break;
        case bytes(11): function.defaults.insert(readAttribute(message.inner(), 0)); break;
        case bytes(13): function.overload = message.text(); break;
        default: message.skip();
      }
    }
    return function;
  }

  int64_t parts_ = 0;
};

}  // namespace

Model readModel(std::string_view bytes) { return ModelReader().readModel(Message(bytes)); }

std::string listedElements(const Tensor& tensor, int64_t width) {
  static_assert(std::endian::native == std::endian::little);
  std::string elements;
  const auto add = [&](uint64_t bits) { elements.append(reinterpret_cast<const char*>(&bits), width); };
  for (Message message(tensor.message); message.next();) {
    switch (message.key()) {
      case bytes(4):
      case bytes(10): elements += message.text(); break;
      case fixed32(4): add(message.fixed<uint32_t>()); break;
      case fixed64(10): add(message.fixed<uint64_t>()); break;
      case number(5):
      case number(7):
      case number(11):
      case bytes(5):
      case bytes(7):
      case bytes(11): eachInteger(message, add); break;
      default: message.skip();
    }
  }
  return elements;
}

}  // namespace frit::onnx::proto
