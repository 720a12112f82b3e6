// What a built library asks of the system: memory, its weights, and the processor's features.
// needs: tables.h

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <new>

namespace frit::built {

static thread_local char lastError[1024];

/// Records a failure, and returns false.
[[gnu::format(printf, 1, 2)]] static bool refuse(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(lastError, sizeof lastError, format, values);
  va_end(values);
  return false;
}

/// Pages of this process's own, or of a file.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  ~Pages() {
    if (length_ > 0) munmap(start_, length_);
  }

  char* data() const { return data_; }

  /// Zeros. It does nothing if it has them already.
  bool reserve(i64 bytes) {
    constexpr i64 kHugePage = 2 << 20;
    if (length_ > 0) return true;
    const i64 alignment = bytes < kHugePage ? 1 : kHugePage;
    if (!map(bytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1))
      return refuse("out of memory: cannot allocate %lld bytes", static_cast<long long>(bytes));
    data_ += -reinterpret_cast<u64>(data_) & (alignment - 1);
    if (alignment > 1) madvise(data_, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    return true;
  }

  bool mapWeights(const char* path, const WeightsHeader& expected) {
    if (path == nullptr) return refuse("the path of the weights is NULL");
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return refuse("%s: cannot open the weights: %s", path, strerror(errno));
    const bool isMapped =
        checkWeights(path, file, expected) &&
        (map(expected.bytes, PROT_READ, MAP_SHARED, file) ||
         refuse("%s: cannot map the weights: %s", path, errno == ENOMEM ? "out of memory" : strerror(errno)));
    close(file);
    return isMapped;
  }

 private:
  static bool checkWeights(const char* path, int file, const WeightsHeader& expected) {
    WeightsHeader found = expected;  // What a short file lacks passes, up to the check of its size.
    struct stat status = {};
    if (fstat(file, &status) != 0 || pread(file, &found, sizeof found, 0) < 0)
      return refuse("%s: cannot read the weights: %s", path, strerror(errno));
    if (memcmp(found.magic, expected.magic, sizeof found.magic) != 0)
      return refuse("%s is not a file of weights from frit build", path);
    if (found.version != expected.version) {
      return refuse("%s has format version %d, but this library reads version %d", path,
                    static_cast<int>(found.version), static_cast<int>(expected.version));
    }
    if (memcmp(found.mark, expected.mark, sizeof found.mark) != 0)
      return refuse("%s: the weights are from another build than this library", path);
    const long long size = status.st_size, wanted = expected.bytes;
    return size == wanted || refuse("%s: the weights are %s: the file has %lld bytes instead of %lld", path,
                                    size < wanted ? "cut short" : "too long", size, wanted);
  }

  bool map(i64 length, int protection, int flags, int file) {
    void* const start = mmap(nullptr, length, protection, flags, file, 0);
    if (start == MAP_FAILED) return false;
    start_ = data_ = static_cast<char*>(start);
    length_ = length;
    return true;
  }

  char* start_ = nullptr;
  char* data_ = nullptr;
  i64 length_ = 0;
};

/// The cores that the affinity mask and a container's quota allow.
static int usableCores() {
  cpu_set_t mask;
  long cores =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
  if (FILE* const file = fopen("/sys/fs/cgroup/cpu.max", "re")) {
    long quota = 0, period = 0;
    if (fscanf(file, "%ld %ld", &quota, &period) == 2 && quota > 0 && quota < cores * period)
      cores = (quota + period - 1) / period;
    fclose(file);
  }
  return cores > 1 ? static_cast<int>(cores) : 1;
}

}  // namespace frit::built
