// How the tests call the probes. The probes are compiled with this text too, so it includes nothing.
#pragma once

namespace frit::test {

/// The size of the values that a probe works on. Half registers hold only 4-byte lanes.
enum class Width { Single, Half, Whole };

/// Applies a function to `count` pairs, a multiple of the lanes.
using ValueProbe = void(Width width, const void* a, const void* b, void* result, long count);

// clang-format off
enum class Access {
  Load, LoadFirst, LoadMasked, LoadStrided, Gather, LoadEvery,
  Store, StoreStreaming, StoreFirst, StoreStrided, Scatter, StoreInterleaved,
};
// clang-format on

/// Copies between `memory`, which is accessed in the given way, and `lanes`, which is consecutive.
struct MemoryCall {
  Access access;
  void* memory;
  void* lanes;
  long count;
  long stride;
  const int* offsets;
  const bool* mask;
};
using MemoryProbe = void(const MemoryCall& call);

struct NamedProbe {
  const char* name;
  void* function;
};

}  // namespace frit::test
