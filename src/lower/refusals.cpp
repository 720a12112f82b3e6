#include "lower/refusals.h"

#include <array>
#include <string>

namespace frit {
namespace {

struct Refusal {
  std::string_view names;  ///< Without their namespaces, and each between spaces.
  const char* reason;
};

constexpr std::array<Refusal, 2> kRefusals{{
    {" CallMethod CallFunction ",
     "the body of the call is not in this text; print the module's inlined_graph"},
    {" complex polar view_as_complex view_as_real imag angle fft_fft fft_ifft fft_rfft fft_irfft ",
     "complex numbers are not supported"},
}};

}  // namespace

const char* refusalFor(std::string_view op) {
  constexpr size_t kAbsent = std::string_view::npos;
  if (op.starts_with('^') || op == "prim::PythonOp") {
    return "a Python op cannot run outside Python; write it with tensor ops, or register a custom op";
  }
  if (op.find("mkldnn") != kAbsent || op.find("MKLDNN") != kAbsent) {
    return "MKLDNN ops are not supported; print the graph without torch.jit.optimize_for_inference";
  }
  std::string_view bare = op.substr(op.rfind(':') + 1);
  if (bare.ends_with('_')) bare.remove_suffix(1);
  const std::string word = std::string(" ").append(bare).append(" ");
  for (const Refusal& refusal : kRefusals) {
    if (refusal.names.find(word) != kAbsent) return refusal.reason;
  }
  return "unknown op";
}

}  // namespace frit
