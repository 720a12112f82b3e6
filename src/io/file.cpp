#include "io/file.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "base/mapping.h"
#include "base/tensor.h"

namespace frit::io {
namespace {

namespace fs = std::filesystem;

/// A process has only some 65,000 mappings, and smaller tensors are quick to read.
constexpr int64_t kSmallestMappedBytes = 256 << 10;
constexpr std::string_view kDraftPrefix = ".frit-";
constexpr std::string_view kDraftSuffix = ".tmp";

void checkWrite(bool succeeded) {
  if (!succeeded) fail("cannot write: {}", std::strerror(errno));
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using OutputFile = std::unique_ptr<std::FILE, CloseFile>;

OutputFile openOutput(const fs::path& path, const char* mode) {
  OutputFile file(std::fopen(path.c_str(), mode));
  checkWrite(file != nullptr);
  return file;
}

void writeContents(std::FILE* file, std::string_view header, const std::vector<Tensor>& tensors) {
  checkWrite(std::fwrite(header.data(), 1, header.size(), file) == header.size());
  for (const Tensor& tensor : tensors) {
    const size_t count = tensor.numel();
    if (count == 0) continue;
    const Tensor dense = contiguous(tensor.to(Device::cpu()));
    checkWrite(std::fwrite(dense.data(), elementSize(dense.dtype()), count, file) == count);
  }
  checkWrite(std::fflush(file) == 0);
}

/// A save holds a lock on its draft, and the lock ends with its process.
void removeAbandonedDrafts(const fs::path& folder) {
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kDraftPrefix) || !name.ends_with(kDraftSuffix) || !entry->is_regular_file(ignored))
      continue;
    const OutputFile draft(std::fopen(entry->path().c_str(), "re"));
    if (draft && flock(fileno(draft.get()), LOCK_EX | LOCK_NB) == 0) fs::remove(entry->path(), ignored);
  }
}

std::pair<fs::path, OutputFile> createDraft(const fs::path& folder) {
  removeAbandonedDrafts(folder);
  // Until it is locked a new draft looks abandoned, so another save may remove it. Then start again.
  while (true) {
    fs::path path = folder / fmt::format("{}{:08x}{}", kDraftPrefix, std::random_device()(), kDraftSuffix);
    OutputFile file = openOutput(path, "wxe");
    flock(fileno(file.get()), LOCK_EX);
    if (access(path.c_str(), F_OK) == 0) return {std::move(path), std::move(file)};
  }
}

}  // namespace

InputFile::InputFile(const std::string& path) {
  std::error_code error;
  remaining_ = fs::file_size(path, error);
  if (error == std::errc::not_supported) fail("cannot read: not a regular file");
  if (error) fail("cannot read: {}", error.message());
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) fail("cannot read: {}", std::strerror(errno));
  file_.reset(file, CloseFile());
  source_ = [file](void* destination, uint64_t count) {
    if (count > 0 && std::fread(destination, 1, count, file) != count)
      fail("cannot read: {}", std::feof(file) ? "the file shrank" : std::strerror(errno));
  };
}

void InputFile::require(uint64_t count, std::string_view what) const {
  if (count > remaining_) fail("truncated: {} needs {} bytes, but {} are left", what, count, remaining_);
}

void InputFile::read(void* destination, uint64_t count) {
  source_(destination, count);
  remaining_ -= count;
}

void InputFile::skip(uint64_t count) {
  require(count, "a tensor");
  if (fseeko(file_.get(), static_cast<off_t>(count), SEEK_CUR) != 0)
    fail("cannot read: {}", std::strerror(errno));
  remaining_ -= count;
}

std::string InputFile::readBytes(uint64_t count, std::string_view what) {
  require(count, what);
  std::string bytes(count, '\0');
  read(bytes.data(), count);
  return bytes;
}

uint64_t InputFile::readLength(int bytes) {
  require(bytes, "the length of the header");
  uint64_t length = 0;
  read(&length, bytes);
  return length;
}

Tensor InputFile::readTensor(const Shape& sizes, DType dtype) {
  const int64_t bytes = bytesOf(sizes, dtype);
  require(bytes, fmt::format("a {} tensor of shape {}", name(dtype), str(sizes)));
  Tensor tensor = emptyHost(sizes, dtype);
  read(tensor.data(), bytes);
  if (dtype == DType::Bool) {
    auto* flags = tensor.data<uint8_t>();
    std::transform(flags, flags + bytes, flags, [](uint8_t flag) { return flag != 0; });
  }
  return tensor;
}

Tensor InputFile::mapTensor(const Shape& sizes, DType dtype) {
  const int64_t bytes = bytesOf(sizes, dtype);
  const int64_t offset = file_ ? ftello(file_.get()) : -1;
  if (bytes < kSmallestMappedBytes || dtype == DType::Bool || offset < 0 || offset % elementSize(dtype) != 0)
    return readTensor(sizes, dtype);
  // Each tensor has a mapping of its own, so that its pages go when it does.
  const std::shared_ptr<void> memory = mapFile(fileno(file_.get()), offset, bytes);
  if (!memory) return readTensor(sizes, dtype);
  skip(bytes);
  return Tensor::wrap(memory.get(), sizes, contiguousStrides(sizes), dtype, {}, memory).asReadOnly();
}

void InputFile::expectEnd() const {
  if (remaining_ != 0) fail("{} bytes follow the data that the header describes", remaining_);
}

std::string lengthBytes(uint64_t length, int bytes) {
  std::string text(bytes, '\0');
  std::memcpy(text.data(), &length, bytes);
  return text;
}

void writeFile(const std::string& path, std::string_view header, const std::vector<Tensor>& tensors) {
  std::error_code absent;
  const fs::file_status old = fs::status(path, absent);
  // A pipe or a device must not be replaced by a file.
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    writeContents(openOutput(path, "we").get(), header, tensors);
    return;
  }
  const fs::path target =
      fs::exists(old) ? fs::canonical(path, absent) : fs::path(path);  // keeps a link a link
  if (fs::exists(old)) checkWrite(access(target.c_str(), W_OK) == 0);
  const auto [draft, file] = createDraft(target.has_parent_path() ? target.parent_path() : ".");
  try {
    if (fs::exists(old)) fs::permissions(draft, old.permissions(), absent);
    writeContents(file.get(), header, tensors);
    checkWrite(fsync(fileno(file.get())) == 0 && std::rename(draft.c_str(), target.c_str()) == 0);
  } catch (...) {
    fs::remove(draft, absent);
    throw;
  }
}

}  // namespace frit::io
