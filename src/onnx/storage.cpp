#include "onnx/storage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"
#include "graph/number.h"
#include "onnx/elements.h"

namespace frit::onnx {
namespace {

namespace fs = std::filesystem;

Tensor mapBytes(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would wait for a writer
  struct stat facts {};
  if (file < 0 || fstat(file, &facts) != 0) fail("cannot read: {}", std::strerror(errno));
  const int64_t size = S_ISREG(facts.st_mode) ? facts.st_size : 0;
  void* data = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int cause = errno;
  close(file);
  if (!S_ISREG(facts.st_mode)) fail("cannot read: it is not a regular file");
  if (data == MAP_FAILED) fail("cannot read: {}", std::strerror(cause));
  if (size == 0) return emptyHost({0}, DType::UInt8);
  return Tensor::wrap(data, {size}, {1}, DType::UInt8, {}, {data, [size](void* at) { munmap(at, size); }});
}

/// Lets the system take back mapped pages that have been copied, so that they do not count twice.
void dropPages(std::string_view mapped) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto address = reinterpret_cast<intptr_t>(mapped.data());
  const int64_t first = roundUp(address, page);
  const int64_t length = (address + std::ssize(mapped)) / page * page - first;
  if (length > 0) madvise(reinterpret_cast<void*>(first), length, MADV_DONTNEED);
}

std::string_view viewOf(const Tensor& bytes) {
  return {static_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.numel())};
}

bool liesWithin(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

int64_t externalNumber(const proto::Tensor& stored, std::string_view key, int64_t otherwise) {
  const auto found = stored.external.find(key);
  if (found == stored.external.end()) return otherwise;
  const int64_t value = ir::toNumber<int64_t>(found->second).value_or(-1);
  if (value < 0) fail("its external data has the {} {}", key, ir::quote(found->second));
  return value;
}

}  // namespace

Storage::Storage(const std::string& path) : path_(path), model_(mapBytes(path)) {}

std::string_view Storage::bytes() const { return viewOf(model_); }

const Tensor& Storage::externalFile(std::string_view location) {
  if (path_.empty()) fail("its data is external, so the model must be loaded from its path");
  const fs::path relative = fs::path(location).lexically_normal();
  if (const auto known = externalFiles_.find(relative); known != externalFiles_.end()) return known->second;
  try {
    if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
        location.find('\0') != std::string_view::npos) {
      fail("it lies outside the model's folder");
    }
    const fs::path folder = fs::canonical(fs::absolute(path_).parent_path());
    const fs::path real = fs::canonical(folder / relative);
    // Hugging Face's cache links both the model and its data into one other folder.
    if (!liesWithin(real, folder) && real.parent_path() != fs::canonical(path_).parent_path()) {
      fail("it is a link that leads outside the model's folder");
    }
    return externalFiles_.emplace(relative, mapBytes(real)).first->second;
  } catch (const fs::filesystem_error& error) {
    fail("the external data {}: cannot read: {}", ir::quote(location), error.code().message());
  } catch (const Error& error) {
    fail("the external data {}: {}", ir::quote(location), error.what());
  }
}

Tensor Storage::read(const proto::Tensor& stored) {
  const ElementType& type = elementType(stored.elementType);
  const int64_t size = ceilDivide(numel(stored.sizes) * type.bits, 8);
  const int64_t width = elementSize(type.stored);
  const Tensor* file = stored.bytes ? &model_ : nullptr;
  std::string listed;
  std::string_view data = stored.bytes.value_or("");
  if (stored.isExternal) {
    const auto location = stored.external.find("location");
    file = &externalFile(location == stored.external.end() ? "" : location->second);
    const int64_t offset = std::min(externalNumber(stored, "offset", 0), file->numel());
    data = viewOf(*file).substr(offset, externalNumber(stored, "length", size));
  } else if (!stored.bytes) {
    data = listed = proto::listedElements(stored, width);
  }
  if (std::ssize(data) != size) {
    fail("{}{} needs {} bytes, but has {}", elementName(type.code), str(stored.sizes), size, data.size());
  }

  const Shape sizes = type.bits < 8 ? Shape{size} : stored.sizes;
  const bool isBool = type.stored == DType::Bool;
  if (file != nullptr && size > 0 && !isBool && reinterpret_cast<uintptr_t>(data.data()) % width == 0) {
    return Tensor::wrap(const_cast<char*>(data.data()), sizes, contiguousStrides(sizes), type.stored, {},
                        std::make_shared<Tensor>(*file))
        .asReadOnly();
  }
  Tensor copy = emptyHost(sizes, type.stored);
  auto* target = static_cast<char*>(copy.data());
  std::ranges::copy(data, target);
  if (isBool) std::transform(target, target + size, target, [](char byte) { return byte != 0; });
  if (file != nullptr && !path_.empty()) dropPages(data);
  return copy;
}

Tensor Storage::tensor(const proto::Tensor& stored) {
  if (const auto known = tensors_.find(&stored); known != tensors_.end()) return known->second;
  try {
    return tensors_.emplace(&stored, read(stored)).first->second;
  } catch (const Error& error) {
    fail("the tensor {}: {}", ir::quote(stored.name), error.what());
  }
}

}  // namespace frit::onnx
