// A .npz file is a zip archive of .npy files. The offsets are those of the zip format's records.
#include "npz.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "base/quote.h"
#include "io/npy.h"

namespace frit::cli {
namespace {

constexpr uint64_t kMaxInflation = 1032;  // deflate can do no better, so a larger size is a lie
constexpr uint64_t kMaxBytesPerRead = 1 << 30;
/// A size or offset with this value is given in 64 bits elsewhere.
constexpr uint64_t kInZip64 = 0xffffffff;

void checkZip(bool succeeded) {
  if (!succeeded) fail("the archive is damaged");
}

std::string_view zipPart(std::string_view bytes, uint64_t offset, uint64_t count) {
  checkZip(offset <= bytes.size() && count <= bytes.size() - offset);
  return bytes.substr(offset, count);
}

uint64_t zipNumber(std::string_view bytes, uint64_t offset, int size) {
  uint64_t number = 0;
  std::memcpy(&number, zipPart(bytes, offset, size).data(), size);
  return number;
}

struct ZipMember {
  std::string_view name, stored;
  uint64_t size, checksum;
  bool isDeflated;
};

std::string_view zipDirectory(std::string_view archive) {
  constexpr uint64_t kEndBytes = 22, kLocatorBytes = 20;
  const size_t end = archive.size() < kEndBytes ? std::string_view::npos
                                                : archive.rfind("PK\5\6", archive.size() - kEndBytes);
  if (end == std::string_view::npos) fail("not a .npz file");
  if (end < kLocatorBytes || !archive.substr(end - kLocatorBytes).starts_with("PK\6\7"))
    return zipPart(archive, zipNumber(archive, end + 16, 4), zipNumber(archive, end + 12, 4));
  const std::string_view end64 = zipPart(archive, zipNumber(archive, end - kLocatorBytes + 8, 8), 56);
  return zipPart(archive, zipNumber(end64, 48, 8), zipNumber(end64, 40, 8));
}

/// Removes the first entry from `directory`.
ZipMember takeMember(std::string_view archive, std::string_view& directory) {
  const std::string_view entry = zipPart(directory, 0, 46);
  const uint64_t method = zipNumber(entry, 10, 2);
  checkZip(entry.starts_with("PK\1\2") && (method == 0 || method == Z_DEFLATED));
  const std::string_view name = zipPart(directory, entry.size(), zipNumber(entry, 28, 2));
  const std::string_view extra = zipPart(directory, entry.size() + name.size(), zipNumber(entry, 30, 2));
  const uint64_t length = entry.size() + name.size() + extra.size() + zipNumber(entry, 32, 2);
  directory.remove_prefix(zipPart(directory, 0, length).size());

  uint64_t field = 0;  // the extra field of kind 1 lists the wide numbers
  uint64_t taken = 0;
  const auto widened = [&](uint64_t number) {
    if (number != kInZip64) return number;
    while (zipNumber(extra, field, 2) != 1) field += 4 + zipNumber(extra, field + 2, 2);
    return zipNumber(extra, field + 4 + 8 * taken++, 8);
  };
  const uint64_t size = widened(zipNumber(entry, 24, 4));
  const uint64_t storedSize = widened(zipNumber(entry, 20, 4));
  const uint64_t offset = widened(zipNumber(entry, 42, 4));
  const std::string_view header = zipPart(archive, offset, 30);
  const uint64_t start = offset + header.size() + zipNumber(header, 26, 2) + zipNumber(header, 28, 2);
  checkZip(size / kMaxInflation <= storedSize);
  return {name, zipPart(archive, start, storedSize), size, zipNumber(entry, 16, 4), method == Z_DEFLATED};
}

/// Inflates `count` more bytes from the front of `stored`.
void inflateMore(z_stream& stream, std::string_view& stored, Bytef* destination, uint64_t count) {
  for (const Bytef* end = destination + count; destination != end; destination = stream.next_out) {
    const auto offered = static_cast<uInt>(std::min(stored.size(), kMaxBytesPerRead));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stored.data()));
    stream.avail_in = offered;
    stream.next_out = destination;
    stream.avail_out = static_cast<uInt>(std::min<uint64_t>(end - destination, kMaxBytesPerRead));
    const int status = inflate(&stream, Z_NO_FLUSH);
    checkZip(status == Z_OK || (status == Z_STREAM_END && stream.next_out == end));
    stored.remove_prefix(offered - stream.avail_in);
  }
}

Tensor readMember(ZipMember member) {
  z_stream stream{};
  checkZip(inflateInit2(&stream, -MAX_WBITS) == Z_OK);
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  uLong checksum = 0;
  io::InputFile file(member.size, [&](void* destination, uint64_t count) {
    if (count == 0) return;
    auto* bytes = static_cast<Bytef*>(destination);
    if (member.isDeflated) {
      inflateMore(stream, member.stored, bytes, count);
    } else {
      std::memcpy(bytes, zipPart(member.stored, 0, count).data(), count);
      member.stored.remove_prefix(count);
    }
    checksum = crc32_z(checksum, bytes, count);
  });
  Tensor tensor = io::readNpy(file);
  checkZip(checksum == member.checksum);
  return tensor;
}

}  // namespace

std::map<std::string, Tensor> loadNpz(const std::string& path) {
  return withContext(path, [&] {
    io::InputFile file(path);
    const auto size = static_cast<int64_t>(file.remaining());
    const Tensor bytes = file.mapTensor({size}, DType::UInt8);
    const std::string_view archive(reinterpret_cast<const char*>(bytes.data<uint8_t>()), size);
    std::map<std::string, Tensor> arrays;
    for (std::string_view directory = zipDirectory(archive); !directory.empty();) {
      const ZipMember member = takeMember(archive, directory);
      std::string_view name = member.name;
      if (name.ends_with(".npy")) name.remove_suffix(4);
      arrays.emplace(name, withContext("array " + inQuotes(name), [&] { return readMember(member); }));
    }
    return arrays;
  });
}

}  // namespace frit::cli
