#include "lower/guards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "graph/type.h"

namespace frit {
namespace {

/// One dimension of an input.
struct InputSize {
  std::string input;
  size_t argument;
  size_t dim;
  size_t rank;
  int64_t example;
  int64_t given;
};

std::string describeSize(const InputSize& size) {
  const char* unit = size.rank == 1                    ? "element"
                     : size.dim == 0                   ? "row"
                     : size.rank == 2 && size.dim == 1 ? "column"
                                                       : nullptr;
  if (unit == nullptr) return fmt::format("{} has size {} in dimension {}", size.input, size.given, size.dim);
  return fmt::format("{} has {} {}{}", size.input, size.given, unit, size.given == 1 ? "" : "s");
}

/// Checks ranks and weights, and returns the dimensions of the other inputs.
std::vector<InputSize> checkRoles(const ir::Graph& graph, const std::vector<Operand>& arguments) {
  std::vector<InputSize> sizes;
  size_t next = 0;
  for (const ir::Input& input : graph.inputs) {
    if (input.bound) continue;
    const size_t argument = next++;
    const ir::Type& type = graph.values[input.value].type;
    if (type.role == ir::Type::Role::Hint || !type.sizes) continue;
    if (argument >= arguments.size() || !arguments[argument].isTensor()) continue;
    const StageRef tensor = arguments[argument].tensor();
    const Shape& given = tensor.shape();
    if (type.role == ir::Type::Role::Weight) {
      ir::checkWeight(input.name, type, tensor.dtype(), given);
      continue;
    }
    if (given.size() != type.sizes->size()) {
      fail("{} has shape {}, of rank {}, but the export needs rank {}, as in {}", input.name, str(given),
           given.size(), type.sizes->size(), str(*type.sizes));
    }
    for (size_t dim = 0; dim < given.size(); ++dim)
      sizes.push_back({input.name, argument, dim, given.size(), (*type.sizes)[dim], given[dim]});
  }
  return sizes;
}

/// Empty if every input has its example's dtype.
std::string describeOtherDType(const ir::Graph& graph, const std::vector<Operand>& arguments) {
  auto argument = arguments.begin();
  for (const ir::Input& input : graph.inputs) {
    if (input.bound || argument == arguments.end()) continue;
    const Operand& given = *argument++;
    const ir::Type& type = graph.values[input.value].type;
    if (type.role != ir::Type::Role::Example || !type.dtype || !given.isTensor()) continue;
    if (const DType dtype = given.tensor().dtype(); dtype != *type.dtype)
      return fmt::format("{} is {}, but the export needs {}", input.name, name(dtype), name(*type.dtype));
  }
  return {};
}

class Blame {
 public:
  Blame(std::vector<InputSize> sizes, const std::vector<Operand>& arguments, const LowerCall& lower)
      : sizes_(std::move(sizes)), arguments_(arguments), lower_(lower) {}

  /// Empty if the example's sizes fail too, so that no size is to blame.
  std::string find() const {
    Group changed;
    std::ranges::copy_if(sizes_, std::back_inserter(changed), [](const InputSize& size) {
      return size.given != size.example && size.example >= 0;
    });
    if (changed.empty() || !works(changed)) return {};
    // The last input that could give way is blamed: a mask should follow its tokens.
    for (auto size = sizes_.rbegin(); size != sizes_.rend(); ++size) {
      for (const InputSize& other : sizes_) {
        if (other.example != size->example || other.given == size->given || !works({*size}, other.given))
          continue;
        if (other.argument == size->argument && other.given == other.example) continue;
        return fmt::format("{}, but the export needs {}, as {}", describeSize(*size), other.given,
                           describeSize(other));
      }
    }
    for (const InputSize& size : changed) {
      if (works({size})) return describeNeed({size});
    }
    // Sizes that were equal and still are, such as the lengths of tokens and mask, change together.
    for (const InputSize& size : changed) {
      Group peers = changed;
      std::erase_if(peers, [&](const InputSize& other) {
        return other.example != size.example || other.given != size.given;
      });
      if (peers.size() > 1 && works(peers)) return describeNeed(peers);
    }
    // Several are wrong. Name those that must go back to the example's.
    for (size_t position = changed.size(); position-- > 0;) {
      Group fewer = changed;
      fewer.erase(fewer.begin() + static_cast<int64_t>(position));
      if (works(fewer)) changed = std::move(fewer);
    }
    std::vector<std::string> given;
    Shape examples;
    for (const InputSize& size : changed) {
      given.push_back(describeSize(size));
      examples.push_back(size.example);
    }
    return fmt::format("{}, but the export needs sizes such as {}", fmt::join(given, " and "),
                       fmt::join(examples, " and "));
  }

 private:
  using Group = std::vector<InputSize>;

  /// Whether the call lowers once `group` has the size `value`, or else the example's sizes.
  bool works(const Group& group, std::optional<int64_t> value = {}) const {
    std::vector<Operand> arguments = arguments_;
    try {
      for (const InputSize& size : group) {
        const StageRef old = arguments[size.argument].tensor();
        const Shape shape = withSize(old.shape(), size.dim, value.value_or(size.example));
        numel(shape);  // checks the limits
        arguments[size.argument] =
            inputStage(old->argument, old.dtype(), shape, contiguousStrides(shape), old->quantization);
      }
      lower_(arguments);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  /// Bisects between the example's size, which works, and the given one, which does not.
  std::string describeNeed(const Group& group) const {
    const InputSize& size = group.front();
    int64_t good = size.example;
    int64_t bad = size.given;
    while (std::abs(good - bad) > 1) {
      const int64_t middle = (good + bad) / 2;
      (works(group, middle) ? good : bad) = middle;
    }
    const int64_t beyond = good + (good - bad);
    std::string need = std::to_string(good);
    if (beyond > 0 && works(group, beyond)) {
      need = good < bad ? fmt::format("at most {}", good) : fmt::format("more than {}", bad);
    } else if (good != size.example || (good > 0 && works(group, 2 * good))) {
      need = fmt::format("a size such as {}", good);
    }
    return fmt::format("{}, but the export needs {}", describeSize(size), need);
  }

  std::vector<InputSize> sizes_;
  const std::vector<Operand>& arguments_;
  const LowerCall& lower_;
};

}  // namespace

Program lowerGuarded(const ir::Graph& graph, const std::vector<Operand>& arguments, const LowerCall& lower) {
  std::vector<InputSize> sizes = checkRoles(graph, arguments);
  try {
    return lower(arguments);
  } catch (const Error& error) {
    std::string blame = Blame(std::move(sizes), arguments, lower).find();
    if (blame.empty()) blame = describeOtherDType(graph, arguments);
    if (blame.empty()) throw;
    const std::string_view cause = error.what();
    fail("{}; {}", blame, cause.substr(0, cause.find('\n')));
  }
}

}  // namespace frit
