// Random schedules against the unscheduled nest.
#include <algorithm>
#include <set>

#include "te/nests.h"

namespace frit::test {
namespace {

TEST_CASE("random schedules give the unscheduled result or are refused") {
  std::set<std::string> taken;
  std::mt19937 random = seededRandom();
  for (const bool runTimeSizes : {false, true}) {
    for (const Problem& problem : problems(runTimeSizes)) {
      const Tensor expected = problem.run(problem.nest());
      for (int round = 0; round < 25; ++round) {
        te::LoopNest nest = problem.nest();
        for (int step = 0; step < 12; ++step) taken.insert(tryRandomPrimitive(nest, problem, random));
        INFO(nest.str());
        CHECK(difference(problem.run(nest), expected) == "");
      }
    }
  }
  taken.erase("");
  CHECK(taken.size() == 14);
}

TEST_CASE("random schedules compile to what the interpreter gives") {
  std::mt19937 random = seededRandom();
  for (const bool runTimeSizes : {false, true}) {
    for (const Problem& problem : problems(runTimeSizes, 21)) {
      te::LoopNest nest = problem.nest();
      for (int step = 0; step < 8; ++step) tryRandomPrimitive(nest, problem, random);
      std::vector<te::ForHandle> loops = nest.getAllLoops();
      if (random() % 4 != 0) std::ranges::reverse(loops);
      for (const te::ForHandle loop : loops) messageOf([&] { nest.vectorize(loop); });
      INFO(nest.str());
      CHECK(difference(problem.run(nest, FusionCompiler()), problem.run(problem.nest())) == "");
    }
  }
}

}  // namespace
}  // namespace frit::test
