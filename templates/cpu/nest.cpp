//! A hand-scheduled loop nest. Buffers are m0, m1, ..., loop counters x2, x3, ..., and sizes and scalars n0, n1, ...
namespace FRIT_NAMESPACE {
using namespace frit;

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NestCall& call) {
  int* const failure = call.failure;
  ${setup}
  ${body}
}

}  // namespace FRIT_NAMESPACE
