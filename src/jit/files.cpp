#include "jit/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/error.h"

namespace frit {
namespace {

constexpr std::string_view kScratchPrefix = "frit-scratch-";

Descriptor openFolder(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

void removeTree(const std::string& path) {
  std::error_code ignored;  // a failed clean-up is never fatal
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string Descriptor::readAll() const {
  std::string bytes;
  char block[16384];
  while (const ssize_t count = read(number_, block, sizeof block)) {
    if (count > 0) bytes.append(block, count);
    if (count < 0 && errno != EINTR) break;
  }
  return bytes;
}

bool Descriptor::writeAll(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(number_, bytes.data(), bytes.size());
    if (count > 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) return false;
  }
  return true;
}

std::string systemError() { return std::generic_category().message(errno); }

std::string readWholeFile(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)).readAll();
}

void writeNewFile(const std::string& path, std::string_view bytes) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file || !file.writeAll(bytes)) fail("cannot write {}: {}", path, systemError());
}

std::vector<std::string> namesIn(const std::string& folder) {
  std::vector<std::string> names;
  if (DIR* listing = opendir(folder.c_str())) {
    while (const dirent* entry = readdir(listing)) names.emplace_back(entry->d_name);
    closedir(listing);
  }
  return names;
}

std::string temporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder && folder[0] == '/' && access(folder, W_OK | X_OK) == 0 ? folder : "/tmp";
}

ScratchFolder::ScratchFolder(const std::string& parent) {
  removeAbandoned(parent);
  // Until it is locked a new folder looks abandoned, so another process may remove it. Then start again.
  do {
    path_ = fmt::format("{}/{}XXXXXX", parent, kScratchPrefix);
    if (!mkdtemp(path_.data())) fail("cannot create a folder in {}: {}", parent, systemError());
    lock_ = openFolder(path_);
  } while ((flock(lock_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
           access(path_.c_str(), F_OK) != 0);
}

ScratchFolder::~ScratchFolder() { removeTree(path_); }

void ScratchFolder::removeAbandoned(const std::string& parent) {
  for (const std::string& name : namesIn(parent)) {
    if (!name.starts_with(kScratchPrefix)) continue;
    const std::string path = fmt::format("{}/{}", parent, name);
    const Descriptor folder = openFolder(path);
    struct stat status = {};
    if (fstat(folder.number(), &status) == 0 && status.st_uid == geteuid() &&
        flock(folder.number(), LOCK_EX | LOCK_NB) == 0) {
      removeTree(path);
    }
  }
}

}  // namespace frit
