#include "loopnest/source.h"

#include <algorithm>

#include "base/error.h"
#include "emit/templates.h"
#include "loopnest/dependence.h"
#include "loopnest/store_printer.h"

namespace frit::loopnest {
namespace {

/// A larger buffer comes from the heap.
constexpr int64_t kMaxStackBytes = 16384;
/// A vectorized loop of this few vectors is unrolled, so that a small buffer can stay in registers.
constexpr int64_t kMaxUnrolledVectors = 4;

std::string blockText(const std::string& head, const std::string& body) {
  return fillTemplate("nest_block.cpp", {{"head", head.empty() ? "" : head + " "}, {"body", body}});
}

class NestPrinter {
 public:
  /// A `vectorBytes` of 0 stands for CUDA.
  NestPrinter(const std::vector<SymbolRef>& buffers, int vectorBytes)
      : buffers_(buffers), vectorBytes_(vectorBytes) {}

  NestSource print(const Statement& root) {
    std::string setup;
    for (size_t k = 0; k < buffers_.size(); ++k) {
      setup += fmt::format("{0}* const {1} = ({0}*)call.bases[{2}];\n", elementType(buffers_[k]->dtype),
                           declare(buffers_[k], 'm'), k);
    }
    const std::string body = statement(root);
    for (size_t k = 0; k < source_.parameters.size(); ++k) {
      const DType dtype = source_.parameters[k].dtype();
      setup += fmt::format("const {} n{} = {}(call.scalars[{}]);\n", valueType(dtype, false), k,
                           isFloating(dtype) ? "fromBits<f64>" : "i64", k);
    }
    const auto length = [](const auto& list) { return std::to_string(std::max<size_t>(list.size(), 1)); };
    source_.text =
        fillTemplate(isCuda() ? "cuda/nest.cu" : "cpu/nest.cpp", {{"bases", length(buffers_)},
                                                                  {"scalars", length(source_.parameters)},
                                                                  {"checks", length(source_.failures)},
                                                                  {"threads", std::to_string(mostThreads())},
                                                                  {"setup", setup},
                                                                  {"body", body}});
    return source_;
  }

 private:
  bool isCuda() const { return vectorBytes_ == 0; }

  /// The compiler gives each thread fewer registers, the larger a block may be.
  int64_t mostThreads() const {
    int64_t most = 1;
    for (const Expr& extent : source_.threads) {
      if (extent) most *= std::clamp<int64_t>(knownInteger(extent).value_or(INT64_MAX), 1, kMaxBlockThreads);
    }
    return std::min(most, kMaxBlockThreads);
  }

  /// The prefixes b and i would give the names of types, such as b8 and i32.
  std::string declare(const SymbolRef& symbol, char prefix) {
    return scope_.names.try_emplace(symbol, fmt::format("{}{}", prefix, scope_.names.size())).first->second;
  }

  std::string statement(const Statement& own) {
    if (own.target) return printStore(own, scope_);
    if (own.buffer) return allocation(own);
    return own.isLoop() ? loop(own) : children(own);
  }

  std::string children(const Statement& parent) {
    std::string lines;
    for (const Statement& child : parent.body)
      lines += child.isLoop() || (child.target && parent.body.size() == 1) ? statement(child)
                                                                           : blockText("", statement(child));
    return lines;
  }

  std::string allocation(const Statement& own) {
    const std::string name = declare(own.buffer, 'm');
    const char* type = elementType(own.buffer->dtype);
    Expr elements = integer(1);
    for (const Expr& dim : own.buffer->dims) elements = elements * maximum(dim, 1);
    const std::string count = scope_.parameter(elements);
    if (knownInteger(elements).value_or(kMaxElements) <= kMaxStackBytes / elementSize(own.buffer->dtype)) {
      return fmt::format("alignas(64) {0} {1}Memory[{2}];\n{0}* const {1} = {1}Memory;\n", type, name,
                         count) +
             children(own);
    }
    if (isCuda())
      fail("on CUDA, {} needs a constant size of at most {} bytes", own.buffer->name, kMaxStackBytes);
    return fmt::format("const Allocation<{0}> {1}Memory({2});\nif (!{1}Memory.data) report(failure, {3});\n",
                       type, name, count, scope_.failure("out of memory")) +
           blockText(fmt::format("if ({0}* const {1} = {1}Memory.data)", type, name), children(own));
  }

  std::string loop(const Statement& own) {
    const std::string name = declare(own.axis.variable, 'x');
    const std::string extent = scope_.parameter(own.axis.extent);
    if (own.mode == Mode::Vector && !isCuda()) return vectorLoop(own, name, extent);
    const auto over = [&](const std::string& begin, const std::string& end, const std::string& next) {
      return blockText(fmt::format("for (i64 {0} = {1}; {0} < {2}; {3})", name, begin, end, next),
                       children(own));
    };
    if (own.mode == Mode::Parallel && !isCuda())
      return fillTemplate("cpu/nest_parallel.cpp",
                          {{"extent", extent}, {"loop", over("begin", "end", "++" + name)}});
    if (own.mode >= Mode::BlockX && isCuda()) {
      // The launch may be smaller than the loop, as its sizes are limited.
      const std::string index = modeName(own.mode);
      (own.mode < Mode::ThreadX ? source_.blocks : source_.threads)[index.back() - 'x'] = own.axis.extent;
      return over(
          index, extent,
          fmt::format("{} += {}.{}", name, own.mode < Mode::ThreadX ? "gridDim" : "blockDim", index.back()));
    }
    return (own.mode == Mode::Unrolled ? unrollPragma(own.axis.extent->value.integer()) : "") +
           over("0", extent, "++" + name);
  }

  std::string unrollPragma(int64_t count) const {
    return count < 2 ? "" : fmt::format("#pragma {}unroll {}\n", isCuda() ? "" : "GCC ", count);
  }

  std::string vectorLoop(const Statement& own, const std::string& name, const std::string& extent) {
    scope_.lanes = own.axis.variable;
    scope_.isWide = false;
    const std::string body = children(own);
    scope_.isTail = true;
    const std::string tail = children(own);
    scope_.isTail = false;
    scope_.lanes = nullptr;

    const int lanes = vectorBytes_ / (scope_.isWide ? 8 : 4);
    const std::optional<int64_t> known = knownInteger(own.axis.extent);
    const bool isShort = known && *known / lanes <= kMaxUnrolledVectors;
    const bool isWhole = known && *known % lanes == 0;
    return fillTemplate(
        "cpu/nest_lanes.cpp",
        {{"lanes", std::to_string(lanes)},
         {"mask", scope_.isWide ? "i64" : "i32"},
         {"pragma", isShort ? unrollPragma(*known / lanes) : ""},
         {"i", name},
         {"extent", extent},
         {"body", body},
         {"tail", isWhole ? ""
                          : blockText(fmt::format("if ({} < {})", name, extent),
                                      fmt::format("const vbool active = firstLanes<vbool>({} - {});\n{}",
                                                  extent, name, tail))}});
  }

  const std::vector<SymbolRef>& buffers_;
  int vectorBytes_;
  NestSource source_;
  Scope scope_{source_};
};

}  // namespace

NestSource printForCpu(const Statement& root, const std::vector<SymbolRef>& buffers, int vectorBytes) {
  return NestPrinter(buffers, vectorBytes).print(root);
}

NestSource printForCuda(const Statement& statement, const std::vector<SymbolRef>& buffers) {
  // Every thread runs all that is outside a bound loop, so nothing else may be.
  for (const Path& path : allPaths(statement)) {
    const Statement& loop = *path.back();
    const auto isPlain = [](const Statement* outer) { return outer->isLoop() && outer->body.size() == 1; };
    if (loop.mode < Mode::BlockX) continue;
    if (!std::all_of(path.begin(), path.end() - 1, isPlain))
      fail("loop {} is bound to {}, so the loops round it may hold nothing else: distribute them",
           loop.axis.variable->name, modeName(loop.mode));
    // Threads do not wait for one another between the iterations of the loops round this one.
    const std::vector<Access> accesses = accessesIn(statement, loop);
    for (const Access& a : accesses) {
      for (const Access& b : accesses) {
        if (mayConflict(a, b, {{&loop, Timing::Earlier}}))
          refuse(fmt::format("the threads of loop {} would race", loop.axis.variable->name), a, b);
      }
    }
  }
  return NestPrinter(buffers, 0).print(statement);
}

}  // namespace frit::loopnest
