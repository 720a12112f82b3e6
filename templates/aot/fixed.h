// Runs the one plan of a library whose sizes are fixed, with the runners of cpu/run, which come before it.
// needs: model.h

namespace frit::built {

class Engine {
 public:
  Engine(const Library& library, Pool& pool) : library_(library), pool_(pool) {}
  ~Engine() {
    for (int k = 0; lists_.data() != nullptr && k < 2 * library_.outputCount; ++k) spares()[k].~Pages();
  }

  /// Reads what `packPlan` in src/aot/fixed.cpp wrote.
  bool open(const Target& target, char* weights) {
    const char* from = target.plan;
    kernels_ = target.kernels;
    const i64 workspaceBytes = takeNumber(from);
    scratchBytes_ = takeNumber(from);
    const i64 arguments = takeNumber(from);
    stepCount_ = takeNumber(from);
    const i64 stepWords = stepCount_ * sizeof(run::Step) / sizeof(i64), words = takeNumber(from);
    const i64 tableWords = arguments + stepWords + words;
    if (!tables_.reserve(tableWords * sizeof(i64)) ||
        !workspace_.reserve(workspaceBytes + scratchBytes_ * pool_.size()) ||
        !lists_.reserve(2 * library_.outputCount * sizeof(Pages) +
                        (kFirstArgumentBase + arguments) * sizeof(char*)))
      return false;
    i64* const table = reinterpret_cast<i64*>(tables_.data());
    for (i64 k = 0; k < tableWords; ++k) table[k] = takeNumber(from);
    sources_ = table, argumentCount_ = arguments;
    steps_ = reinterpret_cast<run::Step*>(table + arguments);
    failures_ = from;
    for (i64 k = 0; k < stepCount_; ++k) isParallel_ = isParallel_ || steps_[k].parallel != 0;
    scratch_ = workspace_.data() + workspaceBytes;
    bases()[kWorkspaceBase] = workspace_.data();
    bases()[kWordsBase] = reinterpret_cast<char*>(table + arguments + stepWords);
    bases()[kWeightsBase] = weights;
    return true;
  }

  bool run(const Array* inputs, Array* results) {
    for (int k = 0; k < library_.outputCount; ++k) {
      if (!(results[k].data == nullptr ? lend(k, inputs, results[k]) : accept(k, inputs, results)))
        return false;
    }
    // A source is the number of an input or else an output, or minus the offset of a scalar in the weights.
    for (i64 k = 0; k < argumentCount_; ++k) {
      const i64 source = sources_[k], inputCount = library_.inputCount;
      void* const address = source < 0            ? bases()[kWeightsBase] - source
                            : source < inputCount ? inputs[source].data
                                                  : results[source - inputCount].data;
      bases()[kFirstArgumentBase + k] = static_cast<char*>(address);
    }
    run::Team team(pool_.size());
    team_ = &team;
    pool_.run(isParallel_ ? pool_.size() : 1, runShare, this);
    if (team.failure == 0) return true;
    const char* message = failures_;
    for (i64 k = 1; k < team.failure; ++k) message += strlen(message) + 1;
    return refuse("%s", message);
  }

 private:
  Pages* spares() const { return reinterpret_cast<Pages*>(lists_.data()); }
  char** bases() const { return reinterpret_cast<char**>(spares() + 2 * library_.outputCount); }

  static void runShare(const void* self, i64 rank, i64 size) {
    const Engine& engine = *static_cast<const Engine*>(self);
    run::Context context{engine.kernels_, engine.bases(), engine.scratch_ + rank * engine.scratchBytes_};
    run::runSteps(engine.steps_, engine.stepCount_, context, *engine.team_, rank, size);
  }

  /// The input that shares memory with an output, if any.
  const Port* overlappedInput(const Array* inputs, const Array& result, const Port& port) const {
    for (int k = 0; k < library_.inputCount; ++k) {
      if (overlap(inputs[k], library_.inputs[k], result, port)) return &library_.inputs[k];
    }
    return nullptr;
  }

  /// Each output has two blocks, so that one run's result can be the next one's input.
  bool lend(int output, const Array* inputs, Array& result) {
    const Port& port = library_.outputs[output];
    result.rank = port.rank;
    memcpy(result.sizes, port.least, sizeof result.sizes);
    for (int turn = 0; turn < 2; ++turn) {
      Pages& spare = spares()[2 * output + turn];
      if (!spare.reserve(bytesOf(result, port))) return false;
      result.data = spare.data();
      if (overlappedInput(inputs, result, port) == nullptr) return true;
    }
    return refuse("an input holds memory that %s had before the last run", port.name);
  }

  bool accept(int output, const Array* inputs, const Array* results) const {
    const Port& port = library_.outputs[output];
    if (!checkArray(results[output], port)) return false;
    const Port* other = overlappedInput(inputs, results[output], port);
    for (int k = 0; k < output; ++k) {
      if (overlap(results[k], library_.outputs[k], results[output], port)) other = &library_.outputs[k];
    }
    return other == nullptr || refuse("%s overlaps %s", port.name, other->name);
  }

  const Library& library_;
  Pool& pool_;
  Pages tables_, workspace_, lists_;
  void* const* kernels_ = nullptr;
  const i64* sources_ = nullptr;
  const run::Step* steps_ = nullptr;
  const char* failures_ = nullptr;  ///< Each ends in a zero.
  char* scratch_ = nullptr;
  i64 argumentCount_ = 0, stepCount_ = 0, scratchBytes_ = 0;
  bool isParallel_ = false;
  run::Team* team_ = nullptr;
};

}  // namespace frit::built
