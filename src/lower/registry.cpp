#include "lower/registry.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "base/brief_mutex.h"
#include "base/error.h"
#include "lower/op_table.h"

namespace frit {
namespace {

struct PublishedTable {
  PublishedTable() {
    auto builtIn = std::make_shared<OpTable>();
    registerFamilies(*builtIn);
    table = std::move(builtIn);
  }

  std::mutex extending;  ///< Held while a user's code registers, which may read the registry meanwhile.
  BriefMutex swapping;
  std::shared_ptr<const OpTable> table;
};

PublishedTable& publishedTable() {
  static PublishedTable published;
  return published;
}

// Apart from the table, so that a cache lookup takes no lock.
std::atomic<int64_t> publishedVersion = 0;

}  // namespace

std::shared_ptr<const OpTable> OpTable::current() {
  PublishedTable& published = publishedTable();
  const std::lock_guard lock(published.swapping);
  return published.table;
}

void OpTable::add(std::string_view schema, OpClass opClass, Lower lower) {
  if (!lower) fail("the lowering of {} is empty", schema);
  Overload overload{Schema(schema), opClass, std::move(lower), version};
  std::vector<Overload>& overloads = entries_[std::string(overload.schema.name())].overloads;
  std::erase_if(overloads,
                [&](const Overload& old) { return old.version < version && old.schema.text() == schema; });
  const auto older =
      std::ranges::find_if(overloads, [&](const Overload& old) { return old.version < version; });
  overloads.insert(older, std::move(overload));
}

void OpTable::alias(std::string_view name, std::string_view existing) {
  OpEntry& entry = entries_[std::string(name)];
  for (const OpEntry* other = find(existing); other != nullptr; other = next(*other)) {
    if (other == &entry) fail("{} would be another name for itself", name);
  }
  entry.aliasOf = existing;
}

void OpTable::addOverride(std::string_view name, Device::Kind device, Lower lower) {
  if (!lower) fail("the override of {} is empty", name);
  // The built-in families may register in any order.
  if (version > 0 && find(name) == nullptr) fail("cannot override {}: there is no such op", name);
  const std::string counter =
      fmt::format("{}::{}", device == Device::CPU ? "cpu" : "cuda", name.substr(name.rfind(':') + 1));
  std::vector<Override>& overrides = entries_[std::string(name)].overrides;
  overrides.insert(overrides.begin(), {device, std::move(lower), counter});
}

const OpEntry* OpTable::find(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

OpListing OpTable::describe(std::string_view name) const {
  OpListing listing{std::string(name), OpClass::Folded, {}};
  for (const OpEntry* entry = find(name); entry != nullptr; entry = next(*entry)) {
    for (const Overload& overload : entry->overloads) {
      // An op such as aten::add also has overloads for plain numbers, which do not decide its class.
      if (listing.opClass == OpClass::Folded) listing.opClass = overload.opClass;
      listing.schemas.push_back(overload.schema.text());
    }
  }
  return listing;
}

std::vector<OpListing> OpTable::list() const {
  std::vector<OpListing> listings;
  listings.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) {
    // These are between the ONNX importer and the lowering, and are promised to nobody.
    if (!name.starts_with("onnx::")) listings.push_back(describe(name));
  }
  std::ranges::sort(listings, {}, &OpListing::name);
  return listings;
}

void extendRegistry(const std::function<void(Registrar&)>& add) {
  PublishedTable& published = publishedTable();
  const std::lock_guard extending(published.extending);
  auto table = std::make_shared<OpTable>(*OpTable::current());
  ++table->version;
  add(*table);
  const std::shared_ptr<const OpTable> previous = OpTable::current();  // holds users' objects past the lock
  const std::lock_guard swapping(published.swapping);
  published.table = table;
  publishedVersion = table->version;
}

std::vector<OpListing> listOps() { return OpTable::current()->list(); }

int64_t registryVersion() { return publishedVersion; }

const char* name(OpClass opClass) {
  static constexpr std::array kNames{"elementwise", "view",      "creation",    "rearranging",
                                     "indexing",    "reduction", "normalising", "contraction",
                                     "window",      "quantized", "folded",      "custom"};
  return kNames.at(static_cast<size_t>(opClass));
}

}  // namespace frit
