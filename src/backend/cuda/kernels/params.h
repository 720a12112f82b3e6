// A kernel's one parameter: the struct that its source declares, and the words that a launch passes for it.
// Each field is declared and given its value in the same call, so the two cannot disagree.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "backend/cuda/step.h"

namespace frit::cuda {

/// Every field takes whole 8-byte words.
class Params {
 public:
  // Each adds a field, unless it has one of that name, and returns the text that reads it, such as "p.items".
  std::string number(const std::string& type, const std::string& name, int64_t bits);
  std::string pointer(const std::string& type, const std::string& name, Address address);
  /// The double that is at `address` on the host when the call is made.
  std::string scalar(const std::string& name, Address address);
  std::string divisor(const std::string& name, int64_t value, bool isWide);

  const std::string& fields() const { return fields_; }
  size_t size() const { return words_.size(); }
  size_t positionOf(const std::string& name) const { return positions_.at(name); }
  /// Writes the words for one call.
  void fill(const uintptr_t* bases, int64_t* words) const;

 private:
  struct Patch {
    size_t position;
    Address address;
    bool isScalar;
  };

  bool declare(const std::string& type, const std::string& name);

  std::string fields_;
  std::unordered_map<std::string, size_t> positions_;
  std::vector<int64_t> words_;
  std::vector<Patch> patches_;
};

}  // namespace frit::cuda
