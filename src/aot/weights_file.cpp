#include "aot/weights_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/mapping.h"
#include "base/shape.h"

namespace frit::aot {

WeightsFile::WeightsFile(std::string path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) fail("{}: cannot write: {}", path_, systemError());
  writeAt(0, std::string(size_, '\0'));
}

void WeightsFile::writeAt(int64_t offset, std::string_view bytes) {
  if (lseek(file_.number(), offset, SEEK_SET) < 0 || !file_.writeAll(bytes))
    fail("{}: cannot write: {}", path_, systemError());
}

int64_t WeightsFile::keep(const char* bytes, int64_t count) {
  constexpr int64_t kCacheLine = 64;
  if (count == 0) return 0;
  const auto [entry, isNew] = offsets_.try_emplace({bytes, count}, roundUp(size_, kCacheLine));
  if (!isNew) return entry->second;
  const std::string_view contents(bytes, count);
  writeAt(entry->second, contents);
  digests_ += digestOf(contents).hex();
  size_ = entry->second + count;
  return entry->second;
}

std::span<const char> WeightsFile::map() {
  mapping_ = mapFile(file_.number(), 0, size_);
  if (!mapping_) fail("{}: cannot map: {}", path_, systemError());
  return {static_cast<const char*>(mapping_.get()), static_cast<size_t>(size_)};
}

built::WeightsHeader WeightsFile::finish(const Digest& code) {
  const Digest mark = digestOf(digests_ + code.hex());
  const built::WeightsHeader header{.mark = {mark.low, mark.high}, .bytes = static_cast<uint64_t>(size_)};
  writeAt(0, {reinterpret_cast<const char*>(&header), sizeof header});
  return header;
}

}  // namespace frit::aot
