// What stands behind the four functions of a built library: the checks, and the choice of a target.
// needs: pool.h

namespace frit::built {

struct Library {
  WeightsHeader weights;
  const Port* inputs;
  int inputCount;
  const Port* outputs;
  int outputCount;
  const Target* targets;  ///< The best first, up to one with no name.
  const char* bundle;     ///< For the planner: see src/aot/bundle.h.
};

inline i64 bytesOf(const Array& array, const Port& port) {
  i64 bytes = port.elementBytes;
  for (int dim = 0; dim < array.rank; ++dim) bytes *= array.sizes[dim];
  return bytes;
}

inline bool overlap(const Array& a, const Port& aPort, const Array& b, const Port& bPort) {
  const u64 aStart = reinterpret_cast<u64>(a.data), bStart = reinterpret_cast<u64>(b.data);
  return aStart < bStart + bytesOf(b, bPort) && bStart < aStart + bytesOf(a, aPort);
}

static bool checkArray(const Array& array, const Port& port) {
  if (array.rank != port.rank)
    return refuse("%s has rank %d, but must have rank %d", port.name, array.rank, port.rank);
  for (int dim = 0; dim < port.rank; ++dim) {
    const long long size = array.sizes[dim], least = port.least[dim], most = port.most[dim];
    if (size >= least && size <= most) continue;
    if (least == most)
      return refuse("%s has size %lld in dimension %d, but must have %lld", port.name, size, dim, least);
    return refuse("%s has size %lld in dimension %d, outside the built range %lld..%lld", port.name, size,
                  dim, least, most);
  }
  return array.data != nullptr || bytesOf(array, port) == 0 || refuse("the data of %s is NULL", port.name);
}

static const Target* chooseTarget(const Target* target) {
  for (Processor processor; target->name != nullptr; ++target) {
    const Feature* feature = target->features;
    while (feature->name != nullptr && processor.has(*feature)) ++feature;
    if (feature->name != nullptr) {
      refuse("this processor lacks the %s instructions, which the target %s needs", feature->name,
             target->name);
    } else if (target->usesTiles && !permitTiles()) {
      refuse("the system does not permit the AMX instructions, which the target %s needs", target->name);
    } else {
      return target;
    }
  }
  return nullptr;
}

/// An engine has `open`, and a `run` that gives each result whose data is null its sizes and memory.
template <class Engine>
class Model {
 public:
  static Model* open(const Library& library, const char* weights, int threads) {
    if (threads < 0) return refuse("the number of threads is %d, but must be 0 or more", threads), nullptr;
    void* const memory = __builtin_malloc(sizeof(Model));
    if (memory == nullptr) return refuse("out of memory"), nullptr;
    Model* const model = new (memory) Model(library);
    if (model->start(weights, threads > 0 ? threads : usableCores())) return model;
    return close(model), nullptr;
  }

  static void close(Model* model) {
    if (model != nullptr) model->~Model();
    __builtin_free(model);
  }

  static bool run(Model* model, const Array* inputs, Array* outputs) {
    return model != nullptr ? model->call(inputs, outputs) : refuse("the model is NULL");
  }

 private:
  explicit Model(const Library& library) : library_(library), engine_(library, pool_) {}

  bool start(const char* weights, int threads) {
    const Target* const target = chooseTarget(library_.targets);
    return target != nullptr && weights_.mapWeights(weights, library_.weights) && pool_.start(threads) &&
           lists_.reserve(library_.outputCount * (sizeof(Array) + sizeof(void*))) &&
           engine_.open(*target, weights_.data());
  }

  bool call(const Array* inputs, Array* outputs) {
    const int count = library_.outputCount;
    if (inputs == nullptr && library_.inputCount > 0) return refuse("the inputs are NULL");
    if (outputs == nullptr && count > 0) return refuse("the outputs are NULL");
    for (int k = 0; k < library_.inputCount; ++k) {
      if (!checkArray(inputs[k], library_.inputs[k])) return false;
    }
    // An output that still holds what the last run lent it is as good as one that is NULL.
    Array* const results = reinterpret_cast<Array*>(lists_.data());
    void** const lent = reinterpret_cast<void**>(results + count);
    for (int k = 0; k < count; ++k) results[k] = outputs[k].data == lent[k] ? Array{} : outputs[k];
    if (!engine_.run(inputs, results)) return false;
    for (int k = 0; k < count; ++k) {
      const bool isGiven = outputs[k].data != nullptr && outputs[k].data != lent[k];
      lent[k] = isGiven ? nullptr : results[k].data;
      outputs[k] = results[k];
    }
    return true;
  }

  const Library& library_;
  Pages weights_, lists_;
  Pool pool_;
  Engine engine_;
};

}  // namespace frit::built
