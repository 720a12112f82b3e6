// A bounded map from digests to bytes, which any number of threads and processes may share without a lock.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace frit {

struct CacheUsage {
  int64_t entries = 0;
  int64_t bytes = 0;
};

/// An entry is one file with a version and a checksum, published by one rename. Trouble with the disk is
/// never an error: it makes a miss, or one warning.
class DiskCache {
 public:
  static constexpr int64_t kDefaultLimit = 256 << 20;

  /// An empty `folder` means the user's default. The folder is created if it is missing.
  explicit DiskCache(const std::string& folder, int64_t limitBytes = kDefaultLimit);

  std::optional<std::string> get(const Digest& key) const;
  void put(const Digest& key, std::string_view bytes) const;
  /// Saves source that failed to compile, for a person to read, and returns its path. It ages like an entry.
  std::string keepSource(std::string_view source, std::string_view extension) const;

  const std::string& folder() const { return folder_; }
  int64_t limitBytes() const { return limitBytes_; }
  /// Why the folder is not used at all; empty if it is.
  const std::string& problem() const { return problem_; }
  CacheUsage usage() const;
  /// Removes the cache's own files, and no others.
  void clear() const;

 private:
  bool publish(const std::string& name, std::string_view bytes) const;
  void evictLeastRecentlyUsed() const;

  std::string folder_;
  int64_t limitBytes_;
  std::string problem_;
};

}  // namespace frit
