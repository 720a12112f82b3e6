// Writes the weights of a built library.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "aot/tables.h"
#include "base/hash.h"
#include "jit/files.h"

namespace frit::aot {

class WeightsFile {
 public:
  explicit WeightsFile(std::string path);

  /// Returns the offset of these bytes, and appends them if they are new. It knows them by their address, so
  /// they must stay until `finish`.
  int64_t keep(const char* bytes, int64_t count);
  /// What it holds so far, mapped for as long as this object lives.
  std::span<const char> map();
  /// `code` stands for the library that will read the file.
  built::WeightsHeader finish(const Digest& code);

 private:
  void writeAt(int64_t offset, std::string_view bytes);

  std::string path_;
  Descriptor file_;
  std::shared_ptr<void> mapping_;
  int64_t size_ = sizeof(built::WeightsHeader);
  std::map<std::pair<const char*, int64_t>, int64_t> offsets_;
  std::string digests_;
};

}  // namespace frit::aot
