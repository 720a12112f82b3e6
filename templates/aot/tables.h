// What a built library knows of its model. libfrit compiles this file too, so it includes nothing.
// It follows cpu/isa/features.h.

namespace frit::built {

using i64 = __INT64_TYPE__;
using u64 = __UINT64_TYPE__;

constexpr int kMaxRank = 8;

/// The same as frit_array.
struct Array {
  void* data;
  int rank;
  i64 sizes[kMaxRank];
};

/// An input or output, with the range of each size.
struct Port {
  const char* name;
  i64 elementBytes;
  int rank;
  i64 least[kMaxRank];
  i64 most[kMaxRank];
};

/// The code for one kind of processor.
struct Target {
  const char* name;
  const Feature* features;  ///< Up to one with no name.
  bool usesTiles;
  void* const* kernels;
  const char* plan;  ///< Packed numbers: the plan if sizes are fixed, and else what the planner needs.
};

/// The start of a weights file. All that follows is found by offsets that the library holds.
struct WeightsHeader {
  char magic[8] = {'F', 'R', 'I', 'T', 'W', 'G', 'T', 'S'};
  u64 version = 1;
  u64 mark[2] = {};  ///< A hash of the rest of the file, and of the code that reads it.
  u64 bytes = 0;
};

/// Reads a packed number: its sign in the lowest bit, and seven bits to a byte, the lowest first.
inline i64 takeNumber(const char*& from) {
  u64 bits = 0;
  for (int shift = 0;; shift += 7) {
    const auto byte = static_cast<unsigned char>(*from++);
    bits |= static_cast<u64>(byte & 127) << shift;
    if (byte < 128) return static_cast<i64>((bits >> 1) ^ -(bits & 1));
  }
}

// The planner, from libfrit_planner.a. Each function passes the message of a failure to `report`.
class Planner;
using Report = void(const char* message);
Planner* openPlanner(const Target& target, const char* bundle, const char* weights, i64 bytes,
                     Report* report) noexcept;
/// The results last until the next call that succeeds.
bool runPlanner(Planner& planner, const Array* inputs, Array* results, Report* report) noexcept;
void closePlanner(Planner* planner) noexcept;

}  // namespace frit::built
