// Graph::load, which tells the kinds of model apart by their paths.
#include <frit/graph.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "graph/parser.h"
#include "graph/reader.h"
#include "graph/type.h"
#include "io/file.h"
#include "io/safetensors.h"
#include "onnx/model.h"

namespace frit {
namespace {

/// Stops soon after the limit, so that an endless file is refused too.
std::string readGraphText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 4096> buffer{};
  while (file && text.size() <= ir::kMaxTextBytes) {
    file.read(buffer.data(), buffer.size());
    text.append(buffer.data(), file.gcount());
  }
  if (!file.is_open() || file.bad()) fail("{}: cannot read: {}", path, std::strerror(errno));
  return text;
}

ir::Graph loadText(const std::string& path) { return ir::parse(readGraphText(path), path); }

/// The folder that frit.export wrote.
ir::Graph loadExport(const std::filesystem::path& folder) {
  ir::Graph graph = loadText(folder / "graph.ir");
  const std::string file = folder / "weights.safetensors";
  const std::map<std::string, Tensor> weights = io::mapSafetensors(file);
  withContext(file, [&] {
    for (ir::Input& input : graph.inputs) {
      const ir::Type& type = graph.values[input.value].type;
      if (const auto found = weights.find(input.name); found != weights.end()) {
        ir::checkWeight(input.name, type, found->second.dtype(), found->second.sizes());
        input.bound = found->second;
      } else if (type.role == ir::Type::Role::Weight) {
        fail("the weight {} is missing", input.name);
      }
    }
  });
  return graph;
}

}  // namespace

Graph Graph::load(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return graphOf(loadExport(path));
  return onnx::isModelPath(path) ? onnx::Model(path).graph() : graphOf(loadText(path));
}

}  // namespace frit
