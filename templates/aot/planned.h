// Runs a library that holds the graph and the planner, and lends the planner this model's threads.
// needs: model.h

namespace frit::built {

static thread_local Pool* currentPool = nullptr;

class Engine {
 public:
  Engine(const Library& library, Pool& pool) : library_(library), pool_(pool) {}
  ~Engine() { closePlanner(planner_); }

  bool open(const Target& target, char* weights) {
    currentPool = &pool_;
    return computed_.reserve(library_.outputCount * sizeof(Array)) &&
           (planner_ = openPlanner(target, library_.bundle, weights, library_.weights.bytes, report)) !=
               nullptr;
  }

  bool run(const Array* inputs, Array* results) {
    currentPool = &pool_;
    Array* const computed = reinterpret_cast<Array*>(computed_.data());
    if (!runPlanner(*planner_, inputs, computed, report)) return false;
    for (int k = 0; k < library_.outputCount; ++k) {
      Port port = library_.outputs[k];
      port.rank = computed[k].rank;
      memcpy(port.least, computed[k].sizes, sizeof port.least);
      memcpy(port.most, computed[k].sizes, sizeof port.most);
      if (results[k].data == nullptr) {
        results[k] = computed[k];
      } else {
        if (!checkArray(results[k], port)) return false;
        memcpy(results[k].data, computed[k].data, bytesOf(computed[k], port));
      }
    }
    return true;
  }

 private:
  static void report(const char* message) { refuse("%s", message); }

  const Library& library_;
  Pool& pool_;
  Pages computed_;
  Planner* planner_ = nullptr;
};

}  // namespace frit::built

// With these defined, the linker leaves src/backend/cpu/openmp.cpp out.
namespace frit::cpu {

int teamSize() { return built::currentPool->size(); }
void startTeam(int threads, built::Pool::Work* work, const void* context) {
  built::currentPool->run(threads, work, context);
}

}  // namespace frit::cpu
