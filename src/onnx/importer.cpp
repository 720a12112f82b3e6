#include "onnx/importer.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/quote.h"
#include "graph/reader.h"

namespace frit::onnx {
namespace {

/// Nodes and their operands, with every call of a function written out. A few functions that each call the
/// next twice would otherwise never end.
constexpr int64_t kMaxImportWork = 2'000'000;
constexpr size_t kMaxProblemsShown = 100;

/// Ends the import at once, where an Error only ends a node.
struct Abandoned {
  std::string reason;
};

/// An op's or a domain's name as it is, unless it could disturb a message.
std::string plainly(std::string_view name) {
  return ir::isName(name) && name.size() < 100 ? std::string(name) : ir::quote(name);
}

std::string opName(const proto::Node& node) {
  return node.domain.empty() ? plainly(node.op) : plainly(node.domain) + "." + plainly(node.op);
}

/// As `Conv "/conv1/Conv"`, or `Conv (giving "y")` for a node without a name.
std::string labelOf(const proto::Node& node) {
  if (!node.name.empty() || node.outputs.empty())
    return fmt::format("{} {}", opName(node), inQuotes(node.name));
  return fmt::format("{} (giving {})", opName(node), inQuotes(node.outputs[0]));
}

/// The names that a node reads, with those that its subgraphs take from around them.
std::vector<std::string_view> namesRead(const proto::Node& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    const proto::Graph& graph = *attribute.graph;
    std::unordered_set<std::string_view> seen;
    for (const proto::Port& input : graph.inputs) seen.insert(input.name);
    for (const proto::Tensor& tensor : graph.initializers) seen.insert(tensor.name);
    for (const proto::Node& inner : graph.nodes) seen.insert(inner.outputs.begin(), inner.outputs.end());
    for (const proto::Node& inner : graph.nodes) {
      for (const std::string_view name : namesRead(inner)) {
        if (seen.insert(name).second) names.push_back(name);
      }
    }
    for (const proto::Port& output : graph.outputs) {
      if (seen.insert(output.name).second) names.push_back(output.name);
    }
  }
  return names;
}

/// Each node after those that it reads, and otherwise in the file's order. Not every writer sorts them.
std::vector<const proto::Node*> sortNodes(const proto::Graph& graph) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view name : graph.nodes[index].outputs) {
      if (!name.empty() && !producers.emplace(name, index).second) {
        throw Abandoned{fmt::format("{}: {} is defined twice", labelOf(graph.nodes[index]), inQuotes(name))};
      }
    }
  }
  enum class State : uint8_t { New, Open, Done };
  std::vector<State> states(graph.nodes.size());
  std::vector<const proto::Node*> sorted;
  std::vector<size_t> pending(graph.nodes.size());
  std::generate(pending.rbegin(), pending.rend(), [next = size_t{0}]() mutable { return next++; });
  while (!pending.empty()) {
    const size_t index = pending.back();
    const proto::Node& node = graph.nodes[index];
    if (states[index] != State::New) {
      if (std::exchange(states[index], State::Done) == State::Open) sorted.push_back(&node);
      pending.pop_back();
      continue;
    }
    states[index] = State::Open;
    for (const std::string_view name : namesRead(node)) {
      const auto producer = producers.find(name);
      if (producer == producers.end() || states[producer->second] == State::Done) continue;
      if (states[producer->second] == State::Open) {
        throw Abandoned{fmt::format("{}: the graph has a cycle through {}", labelOf(node), inQuotes(name))};
      }
      pending.push_back(producer->second);
    }
  }
  return sorted;
}

proto::Attributes resolveAttributes(const proto::Node& node, const Scope& scope) {
  proto::Attributes attributes;
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.reference.empty()) {
      attributes.emplace(name, attribute);
    } else if (scope.arguments != nullptr && scope.arguments->contains(attribute.reference)) {
      attributes.emplace(name, scope.arguments->at(attribute.reference));
    }
  }
  return attributes;
}

/// What it takes to import a node once, apart from its subgraphs.
int64_t workOf(const proto::Node& node, const proto::Attributes& attributes) {
  constexpr size_t kBytesPerUnit = 64;
  size_t work = 1 + node.inputs.size() + node.outputs.size() + node.attributes.size();
  for (const auto& [name, attribute] : attributes) {
    if (const auto* items = std::get_if<std::vector<ir::Literal>>(&attribute.value.value))
      work += items->size();
    if (const auto* text = std::get_if<std::string>(&attribute.value.value))
      work += text->size() / kBytesPerUnit;
  }
  return static_cast<int64_t>(work + node.name.size() / kBytesPerUnit);
}

}  // namespace

Importer::Importer(const proto::Model& model, Storage& storage, Writer& writer)
    : model_(model), storage_(storage), writer_(writer) {
  for (const proto::Function& function : model.functions) {
    functions_[{function.domain, function.body.name, function.overload}] = &function;
  }
}

Symbols Importer::run(std::unordered_map<std::string_view, Symbol> inputs) {
  Symbols outputs;
  try {
    outputs = importGraph(model_.graph, {.opsets = &model_.opsets, .symbols = std::move(inputs)});
  } catch (const Abandoned& abandoned) {
    fail("{}", abandoned.reason);
  }
  if (problems_.empty()) return outputs;
  std::string text = problems_.size() == 1 ? "" : "these nodes cannot be imported:";
  for (size_t k = 0; k < std::min(problems_.size(), kMaxProblemsShown); ++k) {
    const auto& [message, more] = problems_[k];
    text += (problems_.size() == 1 ? "" : "\n  ") + message;
    if (more > 0) text += fmt::format(" (and {} more like it)", more);
  }
  if (problems_.size() > kMaxProblemsShown)
    text += fmt::format("\n  and {} more", problems_.size() - kMaxProblemsShown);
  fail("{}", text);
}

Symbols Importer::importGraph(const proto::Graph& graph, Scope scope) {
  if (std::ranges::count(entered_, &graph) != 0) {
    throw Abandoned{fmt::format("the function {} calls itself", inQuotes(graph.name))};
  }
  if (std::ssize(entered_) > proto::kMaxDepth) {
    throw Abandoned{fmt::format("graphs and functions are nested more than {} deep", proto::kMaxDepth)};
  }
  work_ += std::ssize(graph.initializers) + std::ssize(graph.inputs) + std::ssize(graph.outputs);
  for (const proto::Tensor& tensor : graph.initializers) scope.initializers[tensor.name] = &tensor;
  entered_.push_back(&graph);
  for (const proto::Node* node : sortNodes(graph)) importNode(*node, scope);
  entered_.pop_back();
  Symbols outputs;
  for (const proto::Port& output : graph.outputs) outputs.push_back(lookUp(output.name, scope));
  return outputs;
}

Symbols Importer::importSubgraph(const Use& use, std::string_view attribute, const Symbols& inputs) {
  const auto found = use.attributes.find(attribute);
  if (found == use.attributes.end() || !found->second.graph) fail("it needs the graph '{}'", attribute);
  const proto::Graph& graph = *found->second.graph;
  if (graph.inputs.size() != inputs.size()) {
    fail("its {} takes {} inputs, but gets {}", attribute, graph.inputs.size(), inputs.size());
  }
  Scope scope{&use.scope, use.scope.opsets, use.scope.arguments};
  for (size_t k = 0; k < inputs.size(); ++k) scope.symbols[graph.inputs[k].name] = inputs[k];
  return importGraph(graph, std::move(scope));
}

Symbols Importer::importFunction(const proto::Function& function, const Use& use) {
  const std::vector<proto::Port>& parameters = function.body.inputs;
  if (use.inputs.size() > parameters.size()) fail("its function takes only {} inputs", parameters.size());
  proto::Attributes arguments = use.attributes;
  arguments.insert(function.defaults.begin(), function.defaults.end());
  work_ += workOf({}, function.defaults) + std::ssize(function.defaults);
  Scope scope{.opsets = &function.opsets, .arguments = &arguments};
  for (size_t k = 0; k < parameters.size(); ++k) {
    scope.symbols[parameters[k].name] = k < use.inputs.size() ? use.inputs[k] : Symbol{writer_.none()};
  }
  return importGraph(function.body, std::move(scope));
}

Symbol Importer::lookUp(std::string_view name, const Scope& scope) {
  if (name.empty()) return {writer_.none()};
  for (const Scope* level = &scope; level != nullptr; level = level->outer) {
    if (const auto found = level->symbols.find(name); found != level->symbols.end()) return found->second;
    if (const auto found = level->initializers.find(name); found != level->initializers.end()) {
      return importTensor(*found->second);
    }
  }
  fail("nothing defines {}", inQuotes(name));
}

// A node that fails leaves its results None and the import goes on, so that one message names every problem.
void Importer::importNode(const proto::Node& node, Scope& scope) {
  const std::string outerLabel = writer_.relabel(labelOf(node));
  Symbols results;
  try {
    results = resultsOf(node, scope);
    for (size_t k = results.size(); k < node.outputs.size(); ++k) {
      if (!node.outputs[k].empty()) fail("its result {} is not supported", k);
    }
  } catch (const Error& error) {
    const auto [kind, isNew] = problemKinds_.try_emplace(opName(node) + error.what(), problems_.size());
    if (isNew) problems_.emplace_back(fmt::format("{}: {}", labelOf(node), error.what()), -1);
    ++problems_[kind->second].second;
    results.assign(node.outputs.size(), {writer_.none()});
  }
  for (size_t k = 0; k < std::min(results.size(), node.outputs.size()); ++k) {
    scope.symbols[node.outputs[k]] = results[k];
  }
  writer_.relabel(outerLabel);
}

Symbols Importer::resultsOf(const proto::Node& node, const Scope& scope) {
  Use use{node, scope, {}, resolveAttributes(node, scope)};
  work_ += workOf(node, use.attributes);
  if (work_ > kMaxImportWork) {
    throw Abandoned{fmt::format("with its functions written out, it has more than {} nodes and operands",
                                kMaxImportWork)};
  }
  const auto opset = scope.opsets->contains(node.domain) ? scope.opsets : &model_.opsets;
  const int64_t version = opset->contains(node.domain) ? opset->at(node.domain) : 1;
  const auto function = functions_.find({node.domain, node.op, node.overload});
  const Row* row = findRow(node.domain, node.op, version);

  using Special = Symbols (Importer::*)(Use&);
  static const std::map<std::string_view, std::pair<int, Special>> kWithBlocks{
      {"If", {1, &Importer::importIf}},         {"Loop", {1, &Importer::importLoop}},
      {"Scan", {9, &Importer::importScan}},     {"SequenceMap", {17, &Importer::importSequenceMap}},
      {"GRU", {7, &Importer::importRecurrent}}, {"LSTM", {7, &Importer::importRecurrent}},
      {"RNN", {7, &Importer::importRecurrent}}};
  const auto special = node.domain.empty() ? kWithBlocks.find(node.op) : kWithBlocks.end();
  const bool hasBlocks = special != kWithBlocks.end() && version >= special->second.first;
  if (node.domain.empty() && node.op == "Constant") return {importConstant(use)};
  if (function == functions_.end() && row == nullptr && !hasBlocks) {
    const bool otherVersion =
        special != kWithBlocks.end() || findRow(node.domain, node.op, kNewestOpset) != nullptr;
    fail("this op is not supported{}", otherVersion ? fmt::format(" in opset {}", version) : "");
  }

  for (const std::string_view name : node.inputs) use.inputs.push_back(lookUp(name, scope));
  if (function != functions_.end()) return importFunction(*function->second, use);
  return hasBlocks ? (this->*special->second.second)(use) : applyRow(*row, use);
}

}  // namespace frit::onnx
