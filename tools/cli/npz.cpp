#include "npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>

#include "io/npy.h"

namespace frit::cli {
namespace {

constexpr uint64_t kMaxInflation = 1032;  // deflate can do no better, so a larger size is a lie
constexpr uint64_t kMaxBytesPerRead = 1 << 30;

void checkZip(bool succeeded) {
  if (!succeeded) fail("the archive is damaged");
}

std::pair<std::string, Tensor> readMember(unzFile archive, uint64_t archiveBytes) {
  unz_file_info64 info{};
  std::array<char, 1024> buffer{};
  checkZip(unzGetCurrentFileInfo64(archive, &info, buffer.data(), buffer.size() - 1, nullptr, 0, nullptr,
                                   0) == UNZ_OK);
  checkZip(info.uncompressed_size / kMaxInflation <= archiveBytes && unzOpenCurrentFile(archive) == UNZ_OK);
  std::string_view name = buffer.data();
  if (name.ends_with(".npy")) name.remove_suffix(4);
  io::InputFile member(info.uncompressed_size, [archive](void* destination, uint64_t count) {
    for (uint64_t done = 0; done < count;) {
      const int got = unzReadCurrentFile(archive, static_cast<char*>(destination) + done,
                                         std::min(count - done, kMaxBytesPerRead));
      checkZip(got > 0);
      done += got;
    }
  });
  const Tensor tensor = io::withContext(fmt::format("array {:?}", name), [&] { return io::readNpy(member); });
  checkZip(unzCloseCurrentFile(archive) == UNZ_OK);  // compares the checksum
  return {std::string(name), tensor};
}

}  // namespace

std::map<std::string, Tensor> loadNpz(const std::string& path) {
  return io::withContext(path, [&] {
    const uint64_t bytes = io::InputFile(path).remaining();
    const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
    if (!archive) fail("not a .npz file");
    std::map<std::string, Tensor> arrays;
    int status = unzGoToFirstFile(archive.get());
    for (; status == UNZ_OK; status = unzGoToNextFile(archive.get()))
      arrays.insert(readMember(archive.get(), bytes));
    checkZip(status == UNZ_END_OF_LIST_OF_FILE);
    return arrays;
  });
}

}  // namespace frit::cli
