// `frit build`.
#include "aot/build.h"

#include <algorithm>
#include "base/error.h"
#include "graph/ir.h"
#include "graph/number.h"
#include "inputs.h"

namespace frit::cli {
namespace {

/// As "1..8,3,32..1024".
std::vector<aot::Range> parseRanges(std::string_view text, const std::string& option) {
  std::vector<aot::Range> ranges;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find(',', start) - start);
    const size_t dots = part.find("..");
    const auto least = ir::toNumber<int64_t>(part.substr(0, dots));
    const auto most = dots == std::string_view::npos ? least : ir::toNumber<int64_t>(part.substr(dots + 2));
    if (!least || !most || *least < 0 || *most < *least || *most > kMaxElements)
      fail("--shape {}: expected a size or a range such as 1..8, found '{}'", option, part);
    ranges.push_back({*least, *most});
    start += part.size() + 1;
  }
  return ranges;
}

}  // namespace

void build(Request request, const BuildOptions& options) {
  aot::checkName(options.name);
  std::map<std::string, std::vector<aot::Range>> shapes;
  for (const std::string& option : options.shapes) {
    const size_t equals = option.rfind('=');
    const std::string name = option.substr(0, equals);
    const auto [entry, isNew] = shapes.emplace(name, parseRanges(option.substr(equals + 1), option));
    if (!isNew) fail("--shape {}: that input has a shape already", option);
    for (const aot::Range& range : entry->second) request.sizes[name].push_back(range.least);
  }
  const Job job = loadJob(request, Purpose::Run);
  aot::Order order{.graph = job.graph,
                   .examples = job.arguments,
                   .ranges = std::vector<std::vector<aot::Range>>(job.arguments.size()),
                   .name = options.name,
                   .folder = options.folder,
                   .targets = options.targets,
                   .config = Config::fromEnv(),
                   .outputNames = [&](size_t count) { return outputNames(request.graph, count); },
                   .progress = [](const std::string& text) { fmt::print(stderr, "frit: {}\n", text); }};
  const std::vector<ir::Input>& inputs = irOf(job.graph).inputs;
  for (const auto& [name, ranges] : shapes) {
    const auto input = inputs.begin() + static_cast<ptrdiff_t>(findShapedInput(irOf(job.graph), name));
    order.ranges[std::count_if(inputs.begin(), input, [](const ir::Input& each) { return !each.bound; })] =
        ranges;
  }
  aot::build(order);
}

}  // namespace frit::cli
