//! One outermost statement of a hand-scheduled loop nest. Its names are those of cpu/nest.cpp.
namespace frit::FRIT_NAMESPACE {

struct Params {
  void* bases[${bases}];
  i64 scalars[${scalars}];
  Failures<${checks}> failures;
};

extern "C" __global__ void __launch_bounds__(${threads}) FRIT_KERNEL(const Params call) {
  const auto& failure = call.failures;
  ${setup}
  ${body}
}

}  // namespace frit::FRIT_NAMESPACE
