//! The frame of every kernel. src/backend/cuda/kernels/tuning.h explains items, lanes, teams and steps.
//! Axis 2 has the position k2. Slot 3 has the pointer p.m3 (or the index p.x3) and along axis 2 the stride p.s3_2.
namespace frit::FRIT_NAMESPACE {

using I = ${index};
constexpr int L = ${lanes}, R = ${results}, kThreads = ${threads};
constexpr int kTeam = ${team}, kSpacing = ${spacing}, kUnrolled = ${unrolled};

struct Params {
  ${fields}
};

extern "C" __global__ void __launch_bounds__(kThreads) FRIT_KERNEL(${parameter}) {
  ${body}
}

}  // namespace frit::FRIT_NAMESPACE
