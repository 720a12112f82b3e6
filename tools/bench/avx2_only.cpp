// Hides all vector instructions after AVX2 from what this process loads later. ONNX Runtime has no setting
// for that, and OpenVINO's matrix products ignore its own. Linux makes CPUID fault, and a handler answers
// instead.
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace {

template <int... Bits>
constexpr unsigned kAllBut = ~((1U << Bits) | ...);

bool allowCpuid(bool allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1 : 0) == 0; }

void answer(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  if (std::memcmp(reinterpret_cast<const void*>(registers[REG_RIP]), "\x0f\xa2", 2) != 0) {
    signal(SIGSEGV, SIG_DFL);  // It is a real fault, and will happen again.
    return;
  }
  const unsigned leaf = registers[REG_RAX], part = registers[REG_RCX];
  unsigned a = 0, b = 0, c = 0, d = 0;
  allowCpuid(true);
  __cpuid_count(leaf, part, a, b, c, d);
  allowCpuid(false);
  if (leaf == 7 && part == 0) {  // AVX-512 and AMX
    b &= kAllBut<16, 17, 21, 26, 27, 28, 30, 31>;
    c &= kAllBut<1, 6, 11, 12, 14>;
    d &= kAllBut<2, 3, 8, 22, 23, 24, 25>;
  }
  if (leaf == 7 && part == 1) a = d = 0;  // AVX-VNNI, bfloat16 and AVX10
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

}  // namespace

/// 0 if this processor or kernel cannot.
extern "C" int hideLaterInstructions() {
  struct sigaction action {};
  action.sa_sigaction = answer;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGSEGV, &action, nullptr) == 0 && allowCpuid(false) ? 1 : 0;
}
