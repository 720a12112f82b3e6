// The contents of the registry, as the lowering reads them.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "lower/registry.h"
#include "lower/schema.h"

namespace frit {

struct Overload {
  Schema schema;
  OpClass opClass;
  Lower lower;
  int64_t version;  ///< Of the table that first held it.
};

struct Override {
  Device::Kind device;
  Lower lower;
  std::string counter;  ///< Such as "cpu::einsum".
};

struct OpEntry {
  std::vector<Overload> overloads;
  std::vector<Override> overrides;  ///< The latest comes first.
  std::string aliasOf;              ///< The op to try after this one, or empty.
};

/// A table never changes once it is published: registering makes a new one. So readers need no lock.
class OpTable final : public Registrar {
 public:
  static std::shared_ptr<const OpTable> current();

  void add(std::string_view schema, OpClass opClass, Lower lower) override;
  void alias(std::string_view name, std::string_view existing) override;
  void addOverride(std::string_view name, Device::Kind device, Lower lower) override;

  /// Null for an unknown name.
  const OpEntry* find(std::string_view name) const;
  /// The entry that this one is another name for, or null.
  const OpEntry* next(const OpEntry& entry) const {
    return entry.aliasOf.empty() ? nullptr : find(entry.aliasOf);
  }
  OpListing describe(std::string_view name) const;
  std::vector<OpListing> list() const;

  int64_t version = 0;

 private:
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, OpEntry, NameHash, std::equal_to<>> entries_;
};

}  // namespace frit
