#include "inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <frit/io.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/quote.h"
#include "base/tensor.h"
#include "graph/ir.h"
#include "graph/number.h"
#include "io/safetensors.h"
#include "npz.h"

namespace frit::cli {
namespace {

using Kind = ir::Type::Kind;

/// numpy.savez calls the arrays that it is given without names arr_0, arr_1 and so on.
constexpr std::string_view kUnnamedArray = "arr_";

/// As "a, b, c and 7 more".
std::string listNames(const std::vector<std::string>& names) {
  const int64_t shown = std::min<int64_t>(std::ssize(names), 6);
  const std::string start = fmt::format("{}", fmt::join(names.begin(), names.begin() + shown, ", "));
  return shown == std::ssize(names) ? start : fmt::format("{} and {} more", start, std::ssize(names) - shown);
}

std::optional<Argument> parseScalar(Kind kind, std::string_view text) {
  if (kind == Kind::Bool || kind == Kind::Scalar) {
    if (text == "true" || text == "True") return true;
    if (text == "false" || text == "False") return false;
  }
  if (const auto integer = ir::toNumber<int64_t>(text)) {
    if (kind == Kind::Int || kind == Kind::Scalar) return *integer;
    if (kind == Kind::Bool && (*integer == 0 || *integer == 1)) return *integer == 1;
  }
  const auto real = ir::toNumber<double>(text);
  if (real && (kind == Kind::Float || kind == Kind::Scalar)) return *real;
  return std::nullopt;
}

/// A file gives a scalar input its value as a tensor of one element.
std::optional<Argument> scalarIn(Kind kind, const Tensor& tensor) {
  if (tensor.numel() != 1) return std::nullopt;
  const Scalar value = readElement(tensor.data(), tensor.dtype(), 0);
  return parseScalar(
      kind, isFloating(tensor.dtype()) ? ir::printReal(value.real()) : std::to_string(value.integer()));
}

bool isComplete(const ir::Type& type) {
  return type.dtype && type.sizes && std::count(type.sizes->begin(), type.sizes->end(), -1) == 0;
}

/// Uninitialised, with its dimensions in the order in memory that the type declares.
Tensor tensorOfType(DType dtype, const Shape& sizes, Shape strides) {
  const auto isPositive = [](int64_t stride) { return stride > 0; };
  if (strides.size() != sizes.size() || !std::all_of(strides.begin(), strides.end(), isPositive)) {
    strides = contiguousStrides(sizes);
  }
  const std::shared_ptr<void> memory = allocateHost(numel(sizes) * elementSize(dtype));
  return Tensor::wrap(memory.get(), sizes, denseStrides(sizes, strides), dtype, {}, memory);
}

/// Floats are uniform in [0, 1]. Integers are 0 or 1, so that they serve as indices.
void fillRandomly(const Tensor& tensor, uint64_t seed) {
  std::mt19937_64 random(seed);
  const DType dtype = tensor.dtype();
  void* data = tensor.data();
  for (int64_t offset = 0, count = tensor.numel(); offset < count; ++offset) {
    const double real = static_cast<double>(random() >> 11) * 0x1p-53;
    writeElement(data, dtype, offset,
                 isFloating(dtype) ? convert(Scalar::ofReal(real), DType::Float64, dtype)
                                   : Scalar::ofInteger(real < 0.5 ? 0 : 1));
  }
}

class JobLoader {
 public:
  JobLoader(const Request& request, Purpose purpose)
      : request_(request),
        purpose_(purpose),
        job_{Graph::load(request.graph)},
        ir_(irOf(job_.graph)),
        slots_(ir_.inputs.size()) {}

  Job run() && {
    for (const std::string& path : request_.weights) addNamed(path, true);
    for (const std::string& setting : request_.settings) addSetting(setting);
    for (const std::string& path : request_.files) {
      if (path.ends_with(".npy")) continue;
      if (!path.ends_with(".safetensors") && !path.ends_with(".index.json") && !path.ends_with(".npz"))
        fail("{}: expected a .npy or .safetensors file, or a .npz archive", path);
      addNamed(path, false);
    }
    keepOwnWeights();
    for (const auto& [order, array] : unnamed_) addNext(array.second, array.first);
    for (const std::string& path : request_.files) {
      if (path.ends_with(".npy")) addNext(loadNpy(path), path);
    }
    for (const auto& [name, sizes] : request_.sizes) {
      const size_t index = findShapedInput(ir_, name);
      const ir::Type& type = typeOf(index);
      if (type.sizes && type.sizes->size() != sizes.size() && slots_[index].origin.empty())
        fail("--shape {}: the input has rank {}, but {} sizes are given", name, type.sizes->size(),
             sizes.size());
      if (slots_[index].origin.empty() && type.dtype) addRandom(index, sizes);
    }
    checkNoneIsMissing();
    for (size_t index = 0; index < slots_.size(); ++index) {
      if (slots_[index].origin.empty()) addRandom(index, typeOf(index).sizes.value());
      if (const auto& argument = slots_[index].argument) job_.arguments.push_back(*argument);
    }
    return std::move(job_);
  }

 private:
  struct Slot {
    std::string origin;                ///< The file or setting that filled the input; empty if none has.
    std::optional<Argument> argument;  ///< A weight has none.
  };

  const ir::Type& typeOf(size_t index) const { return ir_.values[ir_.inputs[index].value].type; }
  const std::string& nameOf(size_t index) const { return ir_.inputs[index].name; }

  Slot& claim(size_t index, const std::string& origin) {
    Slot& slot = slots_[index];
    if (!slot.origin.empty())
      fail("the input {} is given twice, by {} and {}", nameOf(index), slot.origin, origin);
    slot.origin = origin;
    return slot;
  }

  Tensor place(const Tensor& tensor) {
    job_.inputBytes += bytesOf(tensor);
    return purpose_ == Purpose::Run ? tensor.to(request_.device) : tensor;
  }

  void addTensor(size_t index, const Tensor& tensor, const std::string& origin) {
    const ir::Type& type = typeOf(index);
    Slot& slot = claim(index, origin);
    slot.argument = holdsTensor(type) ? place(tensor) : scalarIn(type.kind, tensor);
    if (!slot.argument) {
      fail("{}: the input {} has type {}, which a {} tensor of shape {} cannot fill", origin, nameOf(index),
           type.text, name(tensor.dtype()), str(tensor.sizes()));
    }
  }

  /// The weights that came with the model, less those that --weights has replaced.
  void keepOwnWeights() {
    for (size_t index = 0; index < slots_.size(); ++index) {
      const std::optional<Tensor> weight = ir_.inputs[index].bound;
      if (!weight || (!slots_[index].origin.empty() && !slots_[index].argument)) continue;
      claim(index, request_.graph);
      const Tensor placed = place(*weight);
      if (placed.device() != weight->device()) job_.graph.bind(nameOf(index), placed);
    }
  }

  void addNamed(const std::string& path, bool weights) {
    std::vector<std::string> unused;
    const auto load = path.ends_with(".npz") ? loadNpz : weights ? io::mapSafetensors : loadSafetensors;
    for (const auto& [key, tensor] : load(path)) {
      if (key.starts_with(kUnnamedArray) && !weights && !ir::findInput(ir_, key)) {
        unnamed_.emplace(std::pair(key.size(), key), std::pair(path, tensor));
        continue;
      }
      const std::optional<size_t> index = ir::findInput(ir_, key);
      if (!index) {
        unused.push_back(inQuotes(key));
      } else if (weights) {
        claim(*index, path);
        job_.graph.bind(key, place(tensor));
      } else {
        addTensor(*index, tensor, path);
      }
    }
    if (!unused.empty()) warnOnce(fmt::format("{}: the graph has no input for {}", path, listNames(unused)));
  }

  void addNext(const Tensor& tensor, const std::string& path) {
    const auto free =
        std::find_if(slots_.begin(), slots_.end(), [](const Slot& slot) { return slot.origin.empty(); });
    if (free == slots_.end()) {
      fail("{}: too many files, as the graph takes {} inputs", path,
           std::ranges::count_if(ir_.inputs, [](const ir::Input& input) { return !input.bound; }));
    }
    addTensor(free - slots_.begin(), tensor, path);
  }

  void addSetting(const std::string& setting) {
    const size_t equals = setting.find('=');
    const std::optional<size_t> index = ir::findInput(ir_, setting.substr(0, equals));
    if (!index) fail("--set {}: the graph has no input of that name", setting);
    Slot& slot = claim(*index, "--set " + setting);
    slot.argument = parseScalar(typeOf(*index).kind, setting.substr(equals + 1));
    if (!slot.argument) fail("--set {}: expected a value of type {}", setting, typeOf(*index).text);
  }

  void checkNoneIsMissing() const {
    std::vector<std::string> missing;
    for (size_t index = 0; index < slots_.size(); ++index) {
      const bool random = request_.files.empty() && isComplete(typeOf(index));
      if (slots_[index].origin.empty() && !random) missing.push_back(nameOf(index));
    }
    if (missing.empty()) return;
    fail(
        "{}: no value for the input{} {}; give tensors in .npy or .safetensors files, and scalars with --set",
        request_.graph, missing.size() > 1 ? "s" : "", listNames(missing));
  }

  void addRandom(size_t index, const Shape& sizes) {
    const ir::Type& type = typeOf(index);
    const Tensor tensor = tensorOfType(type.dtype.value(), sizes, type.strides.value_or(Shape()));
    if (purpose_ == Purpose::Run) fillRandomly(tensor, index);
    addTensor(index, tensor, "random data");
  }

  const Request& request_;
  Purpose purpose_;
  Job job_;
  const ir::Graph& ir_;
  std::vector<Slot> slots_;  ///< One for each of ir_.inputs.
  /// Files and their arrays, in the order of the numbers in their names.
  std::map<std::pair<size_t, std::string>, std::pair<std::string, Tensor>> unnamed_;
};

}  // namespace

size_t findShapedInput(const ir::Graph& graph, const std::string& name) {
  std::optional<size_t> found = ir::findInput(graph, name);
  std::vector<std::string> names;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (graph.inputs[index].bound) continue;
    if (!found && name == fmt::format("input{}", names.size())) found = index;
    names.push_back(graph.inputs[index].name);
  }
  if (!found || graph.inputs[*found].bound) fail("--shape {}: the inputs are {}", name, listNames(names));
  return *found;
}

Job loadJob(const Request& request, Purpose purpose) {
  Job job = JobLoader(request, purpose).run();
  job.graph.setPrecision(request.precision);
  return job;
}

}  // namespace frit::cli
