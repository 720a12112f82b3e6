#include "io/file.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "base/tensor.h"

namespace frit::io {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

InputFile::InputFile(const std::string& path) {
  std::error_code error;
  remaining_ = fs::file_size(path, error);
  if (error == std::errc::not_supported) fail("cannot read: not a regular file");
  if (error) fail("cannot read: {}", error.message());
  stream_.open(path, std::ios::binary);
  if (!stream_) fail("cannot read: {}", std::strerror(errno));
}

void InputFile::require(uint64_t count, std::string_view what) const {
  if (count > remaining_) fail("truncated: {} needs {} bytes, but {} are left", what, count, remaining_);
}

void InputFile::read(void* destination, uint64_t count) {
  if (!stream_.read(static_cast<char*>(destination), static_cast<std::streamsize>(count))) {
    fail("cannot read: {}", stream_.eof() ? "the file shrank" : std::strerror(errno));
  }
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
  const int64_t bytes = numel(sizes) * elementSize(dtype);
  require(bytes, fmt::format("a {} tensor of shape {}", name(dtype), str(sizes)));
  Tensor tensor = emptyHost(sizes, dtype);
  read(tensor.data(), bytes);
  if (dtype == DType::Bool) {
    auto* flags = tensor.data<uint8_t>();
    std::transform(flags, flags + bytes, flags, [](uint8_t flag) { return flag != 0; });
  }
  return tensor;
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
  const fs::path draft = target.parent_path() / fmt::format(".frit-{:08x}.tmp", std::random_device()());
  const OutputFile file = openOutput(draft, "wxe");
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
