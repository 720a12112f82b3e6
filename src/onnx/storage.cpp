#include "onnx/storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/mapping.h"
#include "base/tensor.h"
#include "graph/number.h"
#include "onnx/elements.h"

namespace frit::onnx {
namespace {

namespace fs = std::filesystem;

/// A smaller file is copied, which costs little and lets it be replaced while the model is in use.
constexpr int64_t kMinMappedFileBytes = 256 << 10;
/// A smaller tensor is copied to an aligned address, since planning may read it as plain numbers.
constexpr int64_t kMinSharedTensorBytes = 4096;

Tensor copyOfBytes(std::string_view data, const Shape& sizes, DType dtype) {
  Tensor copy = emptyHost(sizes, dtype);
  auto* target = static_cast<char*>(copy.data());
  std::ranges::copy(data, target);
  if (dtype == DType::Bool)
    std::transform(target, target + data.size(), target, [](char byte) { return byte != 0; });
  return copy;
}

Tensor mapBytes(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would wait for a writer
  struct stat facts {};
  if (file < 0 || fstat(file, &facts) != 0) fail("cannot read: {}", std::strerror(errno));
  const int64_t size = S_ISREG(facts.st_mode) ? facts.st_size : 0;
  const std::shared_ptr<void> data = size == 0 ? nullptr : mapFile(file, 0, size);
  const int cause = errno;
  close(file);
  if (!S_ISREG(facts.st_mode)) fail("cannot read: it is not a regular file");
  if (size > 0 && !data) fail("cannot read: {}", std::strerror(cause));
  if (size >= kMinMappedFileBytes) return Tensor::wrap(data.get(), {size}, {1}, DType::UInt8, {}, data);
  return copyOfBytes({static_cast<const char*>(data.get()), static_cast<size_t>(size)}, {size}, DType::UInt8);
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
  const Tensor* file = stored.bytes ? &model_ : nullptr;
  std::string listed;
  std::string_view data = stored.bytes.value_or("");
  if (stored.isExternal) {
    const auto location = stored.external.find("location");
    file = &externalFile(location == stored.external.end() ? "" : location->second);
    const int64_t offset = std::min(externalNumber(stored, "offset", 0), file->numel());
    data = viewOf(*file).substr(offset, externalNumber(stored, "length", size));
  } else if (!stored.bytes) {
    data = listed = proto::listedElements(stored, elementSize(type.stored));
  }
  if (std::ssize(data) != size) {
    fail("{}{} needs {} bytes, but has {}", elementName(type.code), str(stored.sizes), size, data.size());
  }

  const Shape sizes = type.bits < 8 ? Shape{size} : stored.sizes;
  if (file == nullptr || size < kMinSharedTensorBytes || type.stored == DType::Bool)
    return copyOfBytes(data, sizes, type.stored);
  // Protobuf aligns nothing, and CPU kernels need no alignment.
  return Tensor::wrap(const_cast<char*>(data.data()), sizes, contiguousStrides(sizes), type.stored, {},
                      std::make_shared<Tensor>(*file))
      .asReadOnly();
}

Tensor Storage::tensor(const proto::Tensor& stored) {
  if (const auto known = tensors_.find(&stored); known != tensors_.end()) return known->second;
  const Tensor fresh = withContext("the tensor " + ir::quote(stored.name), [&] { return read(stored); });
  return tensors_.emplace(&stored, fresh).first->second;
}

}  // namespace frit::onnx
