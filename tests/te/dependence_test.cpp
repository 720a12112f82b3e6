// The dependence analysis against brute force, on scheduled nests and on stores with random indices.
#include <algorithm>
#include <set>

#include "loopnest/dependence.h"
#include "loopnest/handles.h"
#include "runtime/nests/nest_arguments.h"
#include "te/nests.h"

namespace frit::test {
namespace {

using loopnest::Statement;
using loopnest::SymbolRef;

/// Runs the loops of a nest, notes each dependence that really occurs, and checks each access against the
/// regions of the statements round it.
class BruteForce {
 public:
  BruteForce(const Statement& root, const loopnest::Machine& inputs) : root_(root), machine_(inputs) {
    visit(root);
  }

  std::set<const Statement*> carriers;
  std::set<std::pair<const Statement*, const Statement*>> dependences;  ///< The later store comes first.

 private:
  using Iteration = std::vector<std::pair<const Statement*, int64_t>>;
  struct Touch {
    const Statement* store;
    bool writes;
    Iteration iteration;
  };

  void checkRegions(const SymbolRef& buffer, const Sizes& position, bool writes) {
    for (const auto& [statement, index] : iteration_) {
      auto [region, isNew] = regions_.try_emplace({statement, buffer, writes});
      if (isNew) {
        std::vector<loopnest::Access> accesses = loopnest::accessesIn(root_, *statement);
        std::erase_if(accesses,
                      [&](const auto& own) { return own.element->stage != buffer || own.writes != writes; });
        for (const auto& [low, high] : loopnest::regionOf(buffer, accesses, *statement))
          region->second.insert(region->second.end(), {low, high});
      }
      const Sizes ends = machine_.evaluate(region->second);
      for (size_t dim = 0; dim < position.size(); ++dim) {
        if (position[dim] < ends[2 * dim] || position[dim] > ends[2 * dim + 1])
          FAIL("an access to ", buffer->name, " is outside its region");
      }
    }
  }

  void touch(const Statement& store, const Expr& element, bool writes) {
    if (element->operands[0] && machine_.evaluate(element->operands[0]).integer() == 0) return;
    const Sizes position = machine_.evaluate(loopnest::indicesOf(element));
    checkRegions(loopnest::symbolOf(element), position, writes);
    std::vector<Touch>& history = touches_[loopnest::symbolOf(element)][position];
    for (const Touch& earlier : history) {
      if (!earlier.writes && !writes) continue;
      dependences.emplace(&store, earlier.store);
      const auto [was, now] = std::ranges::mismatch(earlier.iteration, iteration_);
      if (was != earlier.iteration.end() && now != iteration_.end() && was->first == now->first)
        carriers.insert(now->first);
    }
    history.push_back({&store, writes, iteration_});
  }

  void visit(const Statement& statement) {
    if (statement.buffer) {
      touches_.erase(statement.buffer);
      machine_.run({.buffer = statement.buffer});
    }
    if (statement.target && std::ranges::count(machine_.evaluate(statement.guards), 0) == 0) {
      for (const Expr& load : loopnest::bufferLoadsIn(statement.value)) touch(statement, load, false);
      touch(statement, statement.target, true);
      machine_.run(statement);  // later indices may depend on it
    }
    const int64_t count = statement.isLoop() ? machine_.evaluate(statement.axis.extent).integer() : 1;
    for (int64_t index = 0; index < count; ++index) {
      machine_.variables[statement.axis.variable] = Scalar::ofInteger(index);
      iteration_.emplace_back(&statement, index);
      for (const Statement& child : statement.body) visit(child);
      iteration_.pop_back();
    }
  }

  const Statement& root_;
  loopnest::Machine machine_;
  Iteration iteration_;
  std::map<SymbolRef, std::map<Sizes, std::vector<Touch>>> touches_;
  std::map<std::tuple<const Statement*, SymbolRef, bool>, loopnest::Exprs> regions_;
};

struct Tally {
  int independent = 0;  ///< Loops that carry nothing,
  int proved = 0;       ///< and those of them for which the analysis says so.
};

void checkAgainstBruteForce(const Statement& root, const loopnest::Machine& inputs, Tally& tally) {
  INFO(loopnest::text(root));
  const BruteForce truth(root, inputs);
  for (const loopnest::Path& path : loopnest::allPaths(root)) {
    const Statement& loop = *path.back();
    if (!loop.isLoop()) continue;
    const bool carries = loopnest::carriedBy(root, loop).has_value();
    if (truth.carriers.contains(&loop)) {
      CHECK((carries && loop.mode < loopnest::Mode::Vector));
    } else {
      ++tally.independent;
      tally.proved += carries ? 0 : 1;
    }
  }
  std::set<std::pair<const Statement*, const Statement*>> chains;
  for (const auto& [later, earlier] : truth.dependences) {
    CHECK(loopnest::dependsOn(root, *later, *earlier, false));
    for (const auto& [middle, first] : truth.dependences) {
      if (middle == earlier && !truth.dependences.contains({later, first})) chains.emplace(later, first);
    }
  }
  if (!chains.empty())
    CHECK(loopnest::dependsOn(root, *chains.begin()->first, *chains.begin()->second, true));
}

TEST_CASE("no dependence of a scheduled nest is missed") {
  Tally tally;
  std::mt19937 random = seededRandom();
  for (const bool runTimeSizes : {false, true}) {
    for (const Problem& problem : problems(runTimeSizes)) {
      std::vector<SymbolRef> symbols;
      for (const te::BufHandle& input : problem.inputs) symbols.push_back(te::Handles::open(input));
      const te::LoopNest plain = problem.nest();
      const loopnest::Machine inputs = NestArguments(te::Handles::open(plain), symbols, {})
                                           .bind(problem.data, {smallNumbers(problem.outputSizes)}, nullptr);
      for (int round = 0; round < 5; ++round) {
        te::LoopNest nest = problem.nest();
        for (int step = 0; step < 10; ++step) tryRandomPrimitive(nest, problem, random);
        checkAgainstBruteForce(te::Handles::open(nest).root, inputs, tally);
      }
    }
  }
  CHECK(tally.proved > tally.independent * 3 / 4);
}

TEST_CASE("no dependence between random indices is missed") {
  using loopnest::read;
  const SymbolRef n = loopnest::makeSymbol(loopnest::Symbol::Role::Scalar, "n", DType::Int64);
  const SymbolRef a = loopnest::makeSymbol(loopnest::Symbol::Role::Buffer, "a", DType::Int64,
                                           {loopnest::integer(99), loopnest::integer(99)});
  const SymbolRef i = loopnest::makeAxis("i");
  const SymbolRef j = loopnest::makeAxis("j");
  std::mt19937 random = seededRandom();
  const auto upTo = [&](int last) { return static_cast<int64_t>(random() % (last + 1)); };
  const auto index = [&] {
    const std::array<Expr, 4> terms{read(i) * upTo(3), read(j) * upTo(2), 4 - read(j), read(n)};
    const Expr& first = terms[upTo(3)];
    const Expr sum = first + terms[upTo(3)];
    const std::array<Expr, 6> forms{
        sum, sum, sum / 2, apply(Op::Rem, sum, 3), sum / read(n), apply(Op::Rem, sum, read(n))};
    const Expr& form = forms[upTo(5)];
    return form + upTo(2);
  };
  const auto store = [&] {
    const Expr target = read(a, {index(), index()});
    Statement result = loopnest::makeStore(target, upTo(1) == 0 ? target : read(a, {index(), index()}));
    if (upTo(3) == 0) result.guards.push_back(read(i) < index());
    return result;
  };
  const Tensor memory = smallNumbers({99, 99}, DType::Int64);
  Tally tally;
  for (int round = 0; round < 300; ++round) {
    const Expr extent = upTo(1) == 0 ? read(n) : loopnest::integer(4);
    std::vector<Statement> body{store()};
    if (upTo(3) == 0) body.push_back(store());
    const Statement root{.body = loopnest::nestIn({{i, extent}, {j, loopnest::integer(5)}}, body)};
    loopnest::Machine inputs;
    inputs.buffers.emplace(a, memory);
    inputs.variables[n] = Scalar::ofInteger(2 + upTo(3));
    checkAgainstBruteForce(root, inputs, tally);
  }
  CHECK(tally.independent > 40);
  CHECK(tally.proved > tally.independent / 4);
}

}  // namespace
}  // namespace frit::test
