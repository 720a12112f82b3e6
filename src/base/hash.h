#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace frit {

/// A 128-bit hash, wide enough to stand for its text in a cache key.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  bool operator==(const Digest&) const = default;
  /// 32 hexadecimal digits.
  std::string hex() const;
};

struct DigestHash {
  size_t operator()(const Digest& digest) const { return digest.low; }
};

Digest digestOf(std::string_view bytes);

inline Digest digestOf(const std::vector<int64_t>& words) {
  return digestOf({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

/// Folds `value` into a hash for a table that also compares its keys.
constexpr uint64_t mixHash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

}  // namespace frit
