//! The tables and the four functions of a built library. The kernels, net.h and an engine come before it.
namespace frit::built {

${tables}

static const Port kInputs[] = {
    ${inputs}
    {}};
static const Port kOutputs[] = {
    ${outputs}
    {}};
static const Target kTargets[] = {
    ${targets}
    {}};
static constexpr Library kLibrary{{.mark = {${mark}}, .bytes = ${bytes}},
                                  kInputs, ${inputCount}, kOutputs, ${outputCount}, kTargets, kBundle};

using Built = Model<Engine>;
static_assert(sizeof(Array) == sizeof(frit_array));

}  // namespace frit::built

[[gnu::visibility("default")]] ${name}_model* ${name}_open(const char* weights, int threads) {
  return reinterpret_cast<${name}_model*>(frit::built::Built::open(frit::built::kLibrary, weights, threads));
}

[[gnu::visibility("default")]] int ${name}_run(${name}_model* model, const frit_array* inputs, frit_array* outputs) {
  using namespace frit::built;
  const bool succeeded =
      Built::run(reinterpret_cast<Built*>(model), reinterpret_cast<const Array*>(inputs), reinterpret_cast<Array*>(outputs));
  return succeeded ? 0 : 1;
}

[[gnu::visibility("default")]] const char* ${name}_error() { return frit::built::lastError; }

[[gnu::visibility("default")]] void ${name}_close(${name}_model* model) {
  frit::built::Built::close(reinterpret_cast<frit::built::Built*>(model));
}
