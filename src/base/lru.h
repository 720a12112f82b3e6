#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/brief_mutex.h"
#include "base/hash.h"

namespace frit {

/// A thread-safe map of shared objects that forgets the least recently used. A hit allocates nothing.
template <class T>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<T> find(const Digest& key) {
    const std::lock_guard lock(mutex_);
    if (entries_.empty() || entries_.front().first != key) {
      const auto place = places_.find(key);
      if (place == places_.end()) return nullptr;
      entries_.splice(entries_.begin(), entries_, place->second);
    }
    return entries_.front().second;
  }

  /// Returns what the cache now holds for `key`, which is another thread's value if that came first.
  std::shared_ptr<T> insert(const Digest& key, std::shared_ptr<T> value) {
    Entries evicted;  // destroyed after the lock is released
    const std::lock_guard lock(mutex_);
    const auto [place, isNew] = places_.try_emplace(key);
    if (isNew) place->second = entries_.emplace(entries_.begin(), key, std::move(value));
    if (entries_.size() > capacity_) {
      places_.erase(entries_.back().first);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
    return place->second->second;
  }

 private:
  using Entries = std::list<std::pair<Digest, std::shared_ptr<T>>>;

  size_t capacity_;
  BriefMutex mutex_;
  Entries entries_;  ///< The most recently used first.
  std::unordered_map<Digest, typename Entries::iterator, DigestHash> places_;
};

}  // namespace frit
