// Each memory access moves the right elements, and touches no others: its span lies against a guard page.
#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <random>

#include "prelude/builds.h"

namespace frit::test {
namespace {

constexpr int kMostLanes = 16;
constexpr int64_t kPageBytes = 1 << 16;  // a multiple of any system's page size
constexpr int64_t kWatchedBytes = 1024;  // more than any access spans

/// Memory between two pages that fault.
class GuardedPage {
 public:
  GuardedPage() : mapping_(mmap(nullptr, 3 * kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    REQUIRE(mprotect(begin(), kPageBytes, PROT_READ | PROT_WRITE) == 0);
  }
  GuardedPage(const GuardedPage&) = delete;
  ~GuardedPage() { munmap(mapping_, 3 * kPageBytes); }

  unsigned char* begin() const { return static_cast<unsigned char*>(mapping_) + kPageBytes; }
  unsigned char* end() const { return begin() + kPageBytes; }

 private:
  void* mapping_;
};

using Bytes = std::vector<unsigned char>;

/// Valid elements of any dtype, and never NaN, which a conversion may change.
Bytes randomElements(DType dtype, int64_t size, std::mt19937& random) {
  Bytes bytes(size);
  for (unsigned char& byte : bytes) byte = random() & (dtype == DType::Bool ? 1 : 0xbf);
  return bytes;
}

struct AccessCase {
  Access access;
  int64_t count;
  int64_t stride = 1;
  int offsets[kMostLanes] = {};
  bool mask[kMostLanes] = {};
  /// For each lane, the element that it is moved from or to.
  std::vector<std::optional<int64_t>> places;
};

AccessCase stridedCase(Access access, int lanes, int count, int64_t stride) {
  AccessCase result = {access, count, stride};
  result.places.resize(lanes);
  for (int lane = 0; lane < count; ++lane) result.places[lane] = lane * stride;
  return result;
}

AccessCase maskedCase(Access access, int lanes, uint32_t mask, std::mt19937& random) {
  AccessCase result = stridedCase(access, lanes, 0, 1);
  for (int lane = 0; lane < lanes; ++lane) {
    result.mask[lane] = (mask >> lane & 1) != 0;
    result.offsets[lane] = result.mask[lane] ? static_cast<int>(random() % 12) - 4 : -1000;
    if (result.mask[lane]) result.places[lane] = access == Access::LoadMasked ? lane : result.offsets[lane];
  }
  return result;
}

std::vector<AccessCase> accessCases(int lanes, std::mt19937& random) {
  std::vector<AccessCase> cases;
  for (const Access access : {Access::Load, Access::Store, Access::StoreStreaming}) {
    cases.push_back(stridedCase(access, lanes, lanes, 1));
  }
  for (int count = 1; count <= lanes; ++count) {
    cases.push_back(stridedCase(Access::LoadFirst, lanes, count, 1));
    cases.push_back(stridedCase(Access::StoreFirst, lanes, count, 1));
    for (const int64_t stride : {2, 3, 4})
      cases.push_back(stridedCase(Access::LoadEvery, lanes, count, stride));
    for (const int64_t stride : {-3, 5}) {
      cases.push_back(stridedCase(Access::LoadStrided, lanes, count, stride));
      cases.push_back(stridedCase(Access::StoreStrided, lanes, count, stride));
    }
  }
  for (const int64_t stride : {-1, 2, 3, 4})
    cases.push_back(stridedCase(Access::LoadEvery, lanes, lanes, stride));
  for (const int values : {2, 3, 4}) {
    cases.push_back({Access::StoreInterleaved, lanes, values});
    for (int i = 0; i < values * lanes; ++i) cases.back().places.emplace_back(i % lanes * values + i / lanes);
  }
  for (const uint32_t mask : {0U, ~0U, 1U, ~1U, 0x5a5aU, 0x0ff0U, 0x8086U}) {
    for (const Access access : {Access::LoadMasked, Access::Gather, Access::Scatter}) {
      cases.push_back(maskedCase(access, lanes, mask, random));
    }
  }
  return cases;
}

/// Runs the case with element 0 at `origin` bytes into `watched`.
bool accessIsRight(MemoryProbe* probe, const AccessCase& test, int64_t size, unsigned char* watched,
                   int64_t origin, Bytes memory, Bytes lanes) {
  std::ranges::copy(memory, watched);
  Bytes actualLanes = lanes;
  probe(
      {test.access, watched + origin, actualLanes.data(), test.count, test.stride, test.offsets, test.mask});

  for (size_t i = 0; i < test.places.size(); ++i) {
    const std::optional<int64_t> place = test.places[i];
    unsigned char* lane = lanes.data() + i * size;
    if (test.access >= Access::Store) {
      if (place) std::memcpy(memory.data() + origin + *place * size, lane, size);
    } else if (place) {
      std::memcpy(lane, memory.data() + origin + *place * size, size);
    } else {
      std::memset(lane, 0, size);
    }
  }
  return actualLanes == lanes && std::memcmp(memory.data(), watched, memory.size()) == 0;
}

void checkAccesses(MemoryProbe* probe, DType dtype, int lanes, const GuardedPage& page) {
  std::mt19937 random(lanes);
  const int64_t size = elementSize(dtype);
  const Bytes memory = randomElements(dtype, kWatchedBytes, random);
  const Bytes values = randomElements(dtype, size * 4 * lanes, random);
  for (const AccessCase& test : accessCases(lanes, random)) {
    std::vector<int64_t> used;
    for (const std::optional<int64_t> place : test.places) {
      if (place) used.push_back(*place * size);
    }
    const int64_t first = used.empty() ? size : std::ranges::min(used);
    const int64_t end = used.empty() ? 0 : std::ranges::max(used) + size;
    INFO("access ", static_cast<int>(test.access), ", count ", test.count, ", stride ", test.stride);
    CHECK(accessIsRight(probe, test, size, page.begin(), -first, memory, values));
    CHECK(accessIsRight(probe, test, size, page.begin(), size - first, memory, values));  // misaligned
    CHECK(accessIsRight(probe, test, size, page.end() - kWatchedBytes, kWatchedBytes - end, memory, values));
  }
}

TEST_CASE("loads and stores move exactly their elements") {
  const GuardedPage page;
  const std::pair<Width, std::string> widths[] = {
      {Width::Single, "single "}, {Width::Half, "half "}, {Width::Whole, "whole "}};
  for (const ProbeBuild& build : probeBuilds()) {
    for (int code = 0; code <= static_cast<int>(DType::Float64); ++code) {
      const auto dtype = static_cast<DType>(code);
      for (const auto& [width, prefix] : widths) {
        if (width == Width::Whole && elementSize(dtype) == 8) continue;  // as many lanes as Half
        const std::string name = prefix + elementName(dtype);
        INFO(name, ", ", build.name);
        checkAccesses(build.find<MemoryProbe>(name), dtype, build.lanes(width, elementSize(dtype)), page);
      }
    }
  }
}

using TransposeProbe = void(const void*, int64_t, void*, int64_t, int64_t, int64_t);

bool transposeIsRight(TransposeProbe* transpose, int64_t size, int64_t rows, int64_t columns,
                      const GuardedPage& source, const GuardedPage& target) {
  const int64_t fromStride = columns + 1;
  const int64_t toStride = rows + 2;
  const unsigned char* from = source.end() - ((rows - 1) * fromStride + columns) * size;
  Bytes expected(((columns - 1) * toStride + rows) * size);
  unsigned char* to = target.end() - expected.size();
  std::memset(to, 0, expected.size());
  transpose(from, fromStride, to, toStride, rows, columns);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      std::memcpy(expected.data() + (c * toStride + r) * size, from + (r * fromStride + c) * size, size);
    }
  }
  return std::memcmp(expected.data(), to, expected.size()) == 0;
}

TEST_CASE("tiles of any size are transposed") {
  const GuardedPage source;
  const GuardedPage target;
  std::mt19937 random(kPageBytes);
  std::ranges::copy(randomElements(DType::UInt8, kPageBytes, random), source.begin());
  for (const ProbeBuild& build : probeBuilds()) {
    for (const int64_t size : {1, 2, 4, 8}) {
      auto* transpose = build.find<TransposeProbe>(fmt::format("transpose {}", size));
      auto* transposeFew = build.find<TransposeProbe>(fmt::format("transpose few {}", size));
      for (const int64_t rows : {1, 3, 4, 8, 15, 32, 67}) {
        for (const int64_t columns : {1, 2, 4, 9, 16, 35}) {
          INFO(rows, " by ", columns, " of ", size, " bytes, ", build.name);
          CHECK(transposeIsRight(transpose, size, rows, columns, source, target));
          CHECK(transposeIsRight(transposeFew, size, rows, columns, source, target));
        }
      }
    }
  }
}

}  // namespace
}  // namespace frit::test
