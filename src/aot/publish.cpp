#include "aot/publish.h"

#include <unistd.h>

#include "aot/signals.h"
#include "base/error.h"
#include "jit/files.h"

namespace frit::aot {
namespace {

namespace fs = std::filesystem;

/// The folder itself if it exists.
fs::path nearestExisting(const fs::path& folder) {
  fs::path path = fs::absolute(folder);
  for (std::error_code ignored; !fs::exists(path, ignored) && path != path.root_path();)
    path = path.parent_path();
  return path;
}

}  // namespace

void checkFolder(const fs::path& folder) {
  if (folder.empty()) fail("the name of the folder is empty");
  const fs::path existing = nearestExisting(folder);
  if (!fs::is_directory(existing))
    fail("{}: cannot write: {} is not a folder", folder.string(), existing.string());
  if (access(existing.c_str(), W_OK) != 0) fail("{}: cannot write: {}", folder.string(), systemError());
}

void publish(const fs::path& from, const std::vector<std::string>& names, const fs::path& folder) {
  try {
    // First onto the folder's own file system, which may be full. The renames after that take no room.
    const ScratchFolder near(nearestExisting(folder));
    for (const std::string& name : names) {
      if (fs::is_directory(folder / name)) fail("{}: cannot write: it is a folder", (folder / name).string());
      std::error_code error;
      fs::rename(from / name, near.file(name), error);
      if (error) fs::copy_file(from / name, near.file(name));
    }
    SignalsHeld::check();
    fs::create_directories(folder);
    for (const std::string& name : names) fs::rename(near.file(name), folder / name);
  } catch (const fs::filesystem_error& error) {
    fail("{}: cannot write: {}", folder.string(), error.code().message());
  }
}

}  // namespace frit::aot
