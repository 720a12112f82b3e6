// The file handling that the compiler driver, the cache and the loader share.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace frit {

/// Owns a file descriptor, or the -1 of a call that failed.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  /// What is left of the file, up to the first error.
  std::string readAll() const;
  /// False, with errno set, if any byte was not written.
  bool writeAll(std::string_view bytes) const;

 private:
  int number_;
};

/// The description of errno.
std::string systemError();

/// Empty if the file cannot be read.
std::string readWholeFile(const std::string& path);
/// Creates a file that only this user can write. The umask decides who can read it.
void writeNewFile(const std::string& path, std::string_view bytes);
/// The names in a folder; none if it cannot be read.
std::vector<std::string> namesIn(const std::string& folder);

/// $TMPDIR if it is writable, else /tmp.
std::string temporaryFolder();

/// A private folder that lasts as long as this object. Its owner holds a lock that ends with the process,
/// which tells a later run what a killed one left behind.
class ScratchFolder {
 public:
  /// Also removes the abandoned scratch folders in `parent`.
  explicit ScratchFolder(const std::string& parent = temporaryFolder());
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }
  std::string file(std::string_view name) const { return path_ + "/" + std::string(name); }

  static void removeAbandoned(const std::string& parent);

 private:
  std::string path_;
  Descriptor lock_;
};

}  // namespace frit
