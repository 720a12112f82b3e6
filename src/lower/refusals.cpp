#include "lower/refusals.h"

#include <algorithm>
#include <array>

namespace frit {
namespace {

/// Without their namespace.
constexpr std::array kComplexOps{"complex", "polar",   "view_as_complex", "view_as_real", "imag",
                                 "angle",   "fft_fft", "fft_ifft",        "fft_rfft",     "fft_irfft"};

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
  if (bare == "CallMethod" || bare == "CallFunction")
    return "the body of the call is not in this text; print the module's inlined_graph";
  return std::ranges::count(kComplexOps, bare) > 0 ? "complex numbers are not supported" : "unknown op";
}

}  // namespace frit
