// The structure of TorchScript IR. Indentation and line breaks carry no meaning.
//
//   graph = "graph" "(" values ")" ":" node* "return" uses ("with" op "=" graph)*
//   node  = values "=" op ["[" attributes "]"] uses ["," "scope:" text] block*
//   block = "blockN" "(" values ")" ":" node* "->" uses
#include "graph/parser.h"

#include <algorithm>

#include "graph/literal.h"
#include "graph/number.h"
#include "graph/type.h"

namespace frit::ir {
namespace {

constexpr size_t kMaxPathBytes = 1024;

using SubgraphCalls = std::map<std::string, Node*, std::less<>>;

/// Finds the nodes with names like prim::TensorExprGroup_0, and takes the number off those names.
void collectCalls(const Reader& reader, Block& block, SubgraphCalls& calls) {
  for (Node& node : block.nodes) {
    for (Block& inner : node.blocks) collectCalls(reader, inner, calls);
    const size_t end = node.op.find_last_not_of("0123456789");
    if (!node.op.starts_with("prim::") || node.op[end] != '_' || end + 1 == node.op.size()) continue;
    if (!calls.emplace(node.op, &node).second || !node.blocks.empty()) {
      reader.failAt(node.line, fmt::format("expected {} to be called once, and to have no blocks", node.op));
    }
    node.op.resize(end);
    node.callsSubgraph = true;
  }
}

class Parser {
 public:
  Parser(std::string_view text, const std::string& file) : reader_(text, file) { graph_.file = file; }

  Graph run() && {
    graph_.body = readGraph(true);
    if (!reader_.atEnd()) reader_.expected("the end of the graph");
    graph_.names = std::move(names_);
    return std::move(graph_);
  }

 private:
  Block readGraph(bool outermost) {
    Block block;
    reader_.expect("graph");
    readParameters(block);
    if (outermost) addInputs(block);
    readBody(block, "return");
    readSubgraphs(block);
    return block;
  }

  /// Subgraphs follow their callers depth first, and each graph numbers its own from 0.
  void readSubgraphs(Block& block) {
    SubgraphCalls calls;
    collectCalls(reader_, block, calls);
    while (!calls.empty()) {
      if (!reader_.accept("with")) reader_.expected(fmt::format("'with {} = graph('", calls.begin()->first));
      const auto call = calls.find(reader_.peek(":"));
      if (call == calls.end()) reader_.expected(calls.begin()->first);
      reader_.expect(call->first);
      reader_.expect("=");
      std::map<std::string, ValueId> outerNames = std::exchange(names_, {});
      reader_.nested([&] { call->second->blocks.push_back(readGraph(false)); });
      names_ = std::move(outerNames);
      calls.erase(call);
    }
  }

  void readParameters(Block& block) {
    reader_.expect("(");
    reader_.list(")", [&] { block.inputs.push_back(define(readDeclaration(), reader_.line())); });
    reader_.expect(":");
  }

  void readBody(Block& block, std::string_view terminator) {
    while (!reader_.accept(terminator)) {
      if (!reader_.sees("%") && !reader_.sees("="))
        reader_.expected(fmt::format("a node or '{}'", terminator));
      reader_.countItem();
      block.nodes.push_back(readNode());
    }
    block.outputs = readUses();
  }

  Block readBlock() {
    Block block;
    reader_.word("a block");
    readParameters(block);
    reader_.nested([&] { readBody(block, "->"); });
    for (const ValueId value : block.inputs) visible_[value] = false;
    for (const Node& node : block.nodes) {
      for (const ValueId value : node.outputs) visible_[value] = external_[value];
    }
    return block;
  }

  Node readNode() {
    Node node;
    node.line = reader_.line();
    std::vector<ValueInfo> results;
    reader_.list("=", [&] { results.push_back(readDeclaration()); });
    readOp(node);
    if (reader_.accept("[")) readAttributes(node, results);
    if (node.op.starts_with('^')) {
      const size_t start = reader_.position();
      if (!reader_.sees("(")) reader_.expected("'('");
      reader_.skipBrackets('(', ')');
      node.pythonArguments = reader_.since(start);
    }
    node.inputs = readUses();
    if (reader_.accept(",")) {
      if (!reader_.sees("scope:")) reader_.expected("'scope:'");
      reader_.skipLine();
    }
    while (reader_.sees("block")) node.blocks.push_back(readBlock());
    for (ValueInfo& result : results) node.outputs.push_back(defineResult(node, std::move(result)));
    return node;
  }

  void readOp(Node& node) {
    if (!reader_.sees("^") && reader_.peek(":").find("::") == std::string_view::npos) {
      reader_.expected("an op such as aten::add");
    }
    node.op = reader_.word("an op", reader_.sees("^") ? "^<>" : ":");
    if (node.op == "prim::ConstantMKLDNNTensor") {
      reader_.fail(node.op + " is not supported; print the graph without torch.jit.optimize_for_inference");
    }
  }

  void readAttributes(Node& node, const std::vector<ValueInfo>& results) {
    const Type untyped{Type::Kind::Other, ""};
    reader_.list("]", [&] {
      const std::string key(reader_.word("the name of an attribute"));
      reader_.expect("=");
      const bool typed = node.op == "prim::Constant" && key == "value" && results.size() == 1;
      node.attributes[key] = readLiteral(reader_, typed ? results[0].type : untyped);
    });
  }

  std::string readName() {
    if (!reader_.accept("%")) reader_.expected("a value such as %x");
    return std::string(reader_.word("the name of a value"));
  }

  ValueInfo readDeclaration() {
    ValueInfo info{readName()};
    if (reader_.accept(":")) info.type = readType(reader_);
    return info;
  }

  std::vector<ValueId> readUses() {
    std::vector<ValueId> values;
    reader_.expect("(");
    reader_.list(")", [&] {
      const std::string name = readName();
      const auto found = names_.find(name);
      if (found == names_.end() || !visible_[found->second]) {
        reader_.fail(fmt::format("%{} is not defined here", name));
      }
      values.push_back(found->second);
    });
    return values;
  }

  ValueId define(ValueInfo info, int line) {
    const auto value = static_cast<ValueId>(graph_.values.size());
    addName(info.name, value, line);
    graph_.values.push_back(std::move(info));
    visible_.push_back(true);
    external_.push_back(false);
    return value;
  }

  void addName(const std::string& name, ValueId value, int line) {
    if (names_.emplace(name, value).first->second != value) {
      reader_.failAt(line, fmt::format("%{} is defined twice", name));
    }
  }

  void addInput(std::string name, ValueId value) {
    graph_.inputs.push_back({std::move(name), value});
    external_[value] = true;
  }

  void addInputs(const Block& block) {
    for (const ValueId value : block.inputs) {
      const ValueInfo& info = graph_.values[value];
      if (info.type.kind != Type::Kind::Module) {
        addInput(info.name, value);
      } else {
        modulePaths_.emplace(value, modulePaths_.empty() ? "" : info.name + ".");
      }
    }
  }

  /// The dotted path of what a prim::GetAttr fetches from a module.
  std::optional<std::string> attributePath(const Node& node) const {
    if (node.op != "prim::GetAttr" || node.inputs.size() != 1) return std::nullopt;
    const auto owner = modulePaths_.find(node.inputs[0]);
    const std::string* name = stringAttribute(node, "name");
    if (owner == modulePaths_.end() || name == nullptr) return std::nullopt;
    if (owner->second.size() + name->size() > kMaxPathBytes) {
      reader_.failAt(node.line,
                     fmt::format("an attribute's path is past the limit of {} bytes", kMaxPathBytes));
    }
    return owner->second + *name;
  }

  static const std::string* stringAttribute(const Node& node, const std::string& key) {
    const auto found = node.attributes.find(key);
    return found == node.attributes.end() ? nullptr : std::get_if<std::string>(&found->second.value);
  }

  ValueId defineResult(const Node& node, ValueInfo info) {
    const std::optional<std::string> path = attributePath(node);
    const bool tensor = holdsTensor(info.type);
    // A weight that is fetched twice is one input, so both nodes define the same value.
    if (const auto weight = path && tensor ? weights_.find(*path) : weights_.end();
        weight != weights_.end()) {
      addName(info.name, weight->second, node.line);
      return weight->second;
    }
    const ValueId value = define(std::move(info), node.line);
    const std::string* constant = node.op == "prim::Constant" ? stringAttribute(node, "value") : nullptr;
    if (path && tensor) {
      weights_[*path] = value;
      addInput(*path, value);
    } else if (path) {
      modulePaths_[value] = *path + ".";
    } else if (tensor && constant != nullptr && *constant == kElidedTensor) {
      addInput(graph_.values[value].name, value);
    }
    return value;
  }

  Reader reader_;
  Graph graph_;
  std::map<std::string, ValueId> names_;  ///< Of the graph or subgraph that is being read.
  std::vector<bool> visible_;             ///< By value: its block has not ended.
  std::vector<bool> external_;            ///< By value: it is an input, and so outlives its block.
  std::map<ValueId, std::string> modulePaths_;
  std::map<std::string, ValueId> weights_;
};

}  // namespace

Graph parse(std::string_view text, const std::string& file) { return Parser(text, file).run(); }

}  // namespace frit::ir
