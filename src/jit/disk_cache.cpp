#include "jit/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "jit/files.h"

namespace frit {
namespace {

constexpr std::string_view kFormatVersion = "frit cache 1\n";
constexpr std::string_view kEntryPrefix = "frit-";
constexpr size_t kHexDigits = 32;
constexpr int64_t kDiskBlock = 4096;

std::string entryName(const Digest& key) { return std::string(kEntryPrefix) + key.hex(); }

/// The checksum covers the key too, so that a file under another entry's name is a miss.
std::string entryHeader(const Digest& key, std::string_view bytes) {
  return fmt::format("{}{}\n", kFormatVersion, digestOf(key.hex() + digestOf(bytes).hex()).hex());
}

bool isEntryName(std::string_view name) {
  return name.starts_with(kEntryPrefix) &&
         name.substr(0, name.find('.')).size() == kEntryPrefix.size() + kHexDigits;
}

int64_t sizeOnDisk(int64_t bytes) { return (bytes + kDiskBlock - 1) / kDiskBlock * kDiskBlock; }

/// Whoever can write an entry can run code in this process.
bool othersCanWrite(const struct stat& status) {
  return (status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & (S_IWGRP | S_IWOTH));
}

/// The umask narrows these. A folder that the user names may be meant for others, as in a container's image.
constexpr mode_t kPrivateFolder = 0700;
constexpr mode_t kReadableFolder = 0755;

bool createFolder(const std::filesystem::path& folder, mode_t mode = kPrivateFolder) {
  if (mkdir(folder.c_str(), mode) == 0 || errno == EEXIST) return true;
  return errno == ENOENT && folder.has_relative_path() && createFolder(folder.parent_path(), mode) &&
         (mkdir(folder.c_str(), mode) == 0 || errno == EEXIST);
}

std::string fallbackCacheFolder() { return fmt::format("{}/frit-{}", temporaryFolder(), geteuid()); }

std::string defaultCacheFolder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "/frit"}, {"HOME", "/.cache/frit"}}) {
    const char* root = std::getenv(variable);
    if (!root || root[0] != '/') continue;
    std::string folder = std::string(root) + below;
    if (createFolder(folder) && access(folder.c_str(), W_OK) == 0) return folder;
  }
  return fallbackCacheFolder();
}

std::string problemWith(const std::string& folder) {
  struct stat status = {};
  if (!createFolder(folder, folder == fallbackCacheFolder() ? kPrivateFolder : kReadableFolder) ||
      stat(folder.c_str(), &status) != 0)
    return systemError();
  if (!S_ISDIR(status.st_mode)) return "it is not a folder";
  return othersCanWrite(status) ? "another user can write to it" : "";
}

struct CacheFile {
  std::pair<time_t, long> lastUse;
  int64_t bytes;
  std::string path;
};

std::vector<CacheFile> cacheFilesIn(const std::string& folder) {
  std::vector<CacheFile> files;
  for (const std::string& name : namesIn(folder)) {
    const std::string path = fmt::format("{}/{}", folder, name);
    struct stat status = {};
    if (isEntryName(name) && lstat(path.c_str(), &status) == 0) {
      files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, sizeOnDisk(status.st_size), path});
    }
  }
  return files;
}

/// Drafts have a folder of their own, so that finding abandoned ones does not list every entry.
std::string draftsIn(const std::string& folder) { return folder + "/drafts"; }

}  // namespace

DiskCache::DiskCache(const std::string& folder, int64_t limitBytes) : limitBytes_(limitBytes) {
  std::error_code error;
  folder_ = folder.empty() ? defaultCacheFolder() : std::filesystem::absolute(folder, error).string();
  problem_ = error ? error.message() : problemWith(folder_);
}

std::optional<std::string> DiskCache::get(const Digest& key) const {
  if (!problem_.empty()) return std::nullopt;
  const std::string path = folder_ + "/" + entryName(key);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status = {};
  if (fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode) || othersCanWrite(status) ||
      status.st_size > limitBytes_) {
    return std::nullopt;
  }
  const std::string entry = file.readAll();
  std::string bytes = entry.substr(std::min(entry.size(), kFormatVersion.size() + kHexDigits + 1));
  if (!entry.starts_with(entryHeader(key, bytes))) return std::nullopt;
  futimens(file.number(), nullptr);  // records the use: access times are often switched off
  return bytes;
}

void DiskCache::put(const Digest& key, std::string_view bytes) const {
  publish(entryName(key), entryHeader(key, bytes).append(bytes));
}

std::string DiskCache::keepSource(std::string_view source, std::string_view extension) const {
  const std::string name = entryName(digestOf(source)).append(extension);
  if (publish(name, source)) return folder_ + "/" + name;
  const DiskCache fallback(fallbackCacheFolder());
  return fallback.publish(name, source) ? fallback.folder_ + "/" + name : "(it could not be saved)";
}

bool DiskCache::publish(const std::string& name, std::string_view bytes) const {
  if (!problem_.empty()) {
    warnOnce(fmt::format("not using the cache {}: {}. Set FRIT_CACHE_DIR to another.", folder_, problem_));
    return false;
  }
  try {
    createFolder(draftsIn(folder_));
    const ScratchFolder draft(draftsIn(folder_));
    writeNewFile(draft.file(name), bytes);
    if (rename(draft.file(name).c_str(), (folder_ + "/" + name).c_str()) != 0) fail("{}", systemError());
  } catch (const Error&) {
    warnOnce(fmt::format("cannot write to the cache {}, so new kernels are not kept", folder_));
    return false;
  }
  // Measuring the cache is slow, so do it about once for each 64th of the limit that is written. Drawing lots
  // with the name needs no tally shared between processes.
  const uint64_t interval = limitBytes_ / 64 + 1;
  if (static_cast<int64_t>(digestOf(name).low % interval) < sizeOnDisk(std::ssize(bytes))) {
    evictLeastRecentlyUsed();
  }
  return true;
}

void DiskCache::evictLeastRecentlyUsed() const {
  std::vector<CacheFile> files = cacheFilesIn(folder_);
  std::ranges::sort(files, std::greater(), &CacheFile::lastUse);
  int64_t bytes = 0;
  for (const CacheFile& file : files) {
    bytes += file.bytes;
    if (bytes > limitBytes_ / 4 * 3) unlink(file.path.c_str());  // the rest is room until the next measure
  }
}

CacheUsage DiskCache::usage() const {
  CacheUsage usage;
  for (const CacheFile& file : cacheFilesIn(folder_)) {
    ++usage.entries;
    usage.bytes += file.bytes;
  }
  return usage;
}

void DiskCache::clear() const {
  for (const CacheFile& file : cacheFilesIn(folder_)) unlink(file.path.c_str());
  ScratchFolder::removeAbandoned(draftsIn(folder_));
}

}  // namespace frit
