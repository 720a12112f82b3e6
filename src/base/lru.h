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
  /// It keeps the latest `least` entries whatever they cost, and older ones while all fit `capacity`.
  explicit LruCache(int64_t capacity, size_t least = 1) : room_(capacity), least_(least) {}

  std::shared_ptr<T> find(const Digest& key) {
    const std::lock_guard lock(mutex_);
    if (entries_.empty() || entries_.front().key != key) {
      const auto place = places_.find(key);
      if (place == places_.end()) return nullptr;
      entries_.splice(entries_.begin(), entries_, place->second);
    }
    return entries_.front().value;
  }

  /// Returns what the cache now holds for `key`, which is another thread's value if that came first.
  std::shared_ptr<T> insert(const Digest& key, std::shared_ptr<T> value, int64_t cost = 1) {
    Entries evicted;  // destroyed after the lock is released
    const std::lock_guard lock(mutex_);
    const auto [place, isNew] = places_.try_emplace(key);
    if (!isNew) return place->second->value;
    place->second = entries_.insert(entries_.begin(), {key, std::move(value), cost});
    for (room_ -= cost; room_ < 0 && entries_.size() > least_;) {
      room_ += entries_.back().cost;
      places_.erase(entries_.back().key);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    }
    return entries_.front().value;
  }

 private:
  struct Entry {
    Digest key;
    std::shared_ptr<T> value;
    int64_t cost;
  };
  using Entries = std::list<Entry>;

  int64_t room_;
  size_t least_;
  BriefMutex mutex_;
  Entries entries_;  ///< The most recently used first.
  std::unordered_map<Digest, typename Entries::iterator, DigestHash> places_;
};

}  // namespace frit
