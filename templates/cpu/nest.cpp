//! A hand-scheduled loop nest. Buffers are b0, b1, ..., loop counters i2, i3, ..., and sizes and scalars n0, n1, ...
namespace FRIT_NAMESPACE {
using namespace frit;

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NestCall& call) {
  int* const failure = call.failure;
  ${setup}
  ${body}
}

}  // namespace FRIT_NAMESPACE
