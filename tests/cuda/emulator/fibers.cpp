// Each warp runs as far ahead as barriers allow, and the order changes from block to block. So a missing
// barrier gives a wrong answer.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <span>

#include "machine.h"

extern "C" {
std::array<std::array<unsigned, 3>, 4> emulatedPosition;  // threadIdx, blockIdx, blockDim and gridDim
}

namespace emulator {
namespace {

constexpr size_t kWarp = 32;
constexpr size_t kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

enum class State : uint8_t { Ready, AtShuffle, AtBarrier, Done };

struct Fiber {
  void* registers[5];
  State state;
  std::array<unsigned, 3> position;
  uint64_t offered;
  uint64_t received;
  int distance;
};

std::array<Fiber, kMaxThreads> fibers;
Fiber* runningFiber = nullptr;
void* scheduler[5];
char* stacks = nullptr;
const Launch* runningLaunch = nullptr;

// swapcontext would make a system call for each switch.
[[gnu::noinline]] void jumpTo(void** registers) { __builtin_longjmp(registers, 1); }
[[gnu::noinline]] void transfer(void** from, void** to) {
  if (__builtin_setjmp(from) == 0) jumpTo(to);
}

void suspend(State state) {
  runningFiber->state = state;
  transfer(runningFiber->registers, scheduler);
}

void fiberMain() {
  while (true) {
    suspend(State::Done);
    runningLaunch->entry(runningLaunch->parameter.data());
  }
}

[[gnu::noinline]] void startFiber(size_t thread) {
  runningFiber = &fibers[thread];
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = stacks + thread * kStackBytes, .ss_size = kStackBytes};
  makecontext(&start, fiberMain, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&start);
}

/// Whether the threads are all in that state. It is a misuse if only some are.
bool allAre(State state, std::span<const Fiber> threads, const char* otherwise) {
  const auto count = std::ranges::count(threads, state, &Fiber::state);
  require(count == 0 || count == std::ssize(threads), otherwise);
  return count > 0;
}

void runWarp(std::span<Fiber> warp, bool backward) {
  while (true) {
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      runningFiber = &warp[backward ? warp.size() - 1 - lane : lane];
      emulatedPosition[0] = runningFiber->position;
      transfer(scheduler, runningFiber->registers);
    }
    if (!allAre(State::AtShuffle, warp, "only part of a warp reached a shuffle")) return;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      const size_t source = lane ^ warp[lane].distance;
      require(source < warp.size(), "a shuffle from outside the warp");
      warp[lane].received = warp[source].offered;
    }
  }
}

void runBlock(std::span<Fiber> block, bool backward) {
  const size_t warps = (block.size() + kWarp - 1) / kWarp;
  do {
    for (size_t warp = 0; warp < warps; ++warp) {
      const size_t first = (backward ? warps - 1 - warp : warp) * kWarp;
      runWarp(block.subspan(first, std::min(kWarp, block.size() - first)), backward);
    }
  } while (allAre(State::AtBarrier, block, "only part of a block reached a barrier"));
}

std::array<unsigned, 3> positionOf(size_t number, const std::array<unsigned, 3>& sizes) {
  return {static_cast<unsigned>(number % sizes[0]), static_cast<unsigned>(number / sizes[0] % sizes[1]),
          static_cast<unsigned>(number / sizes[0] / sizes[1])};
}

void checkAccess(const char* address, size_t bytes) {
  const auto isIn = [&](const void* begin, size_t size) {
    return static_cast<size_t>(address - static_cast<const char*>(begin)) < size;
  };
  const Launch& launch = *runningLaunch;
  if (isIn(stacks, kMaxThreads * kStackBytes) ||
      isIn(launch.module.begin, launch.module.end - launch.module.begin) ||
      isIn(launch.parameter.data(), launch.parameter.size()) ||
      isIn(&emulatedPosition, sizeof(emulatedPosition)) || isIn(&mappedWords[launch.device], sizeof(int))) {
    return;
  }
  checkOnDevice(launch.device, address, bytes);
  require(!std::has_single_bit(bytes) || reinterpret_cast<size_t>(address) % std::min<size_t>(bytes, 16) == 0,
          "a misaligned access");
}

}  // namespace

void runGrid(const Launch& launch) {
  if (stacks == nullptr) {
    stacks = static_cast<char*>(
        mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (size_t thread = 0; thread < kMaxThreads; ++thread) startFiber(thread);
  }
  runningLaunch = &launch;
  emulatedPosition[2] = launch.threads;
  emulatedPosition[3] = launch.blocks;
  const std::span block(fibers.data(), size_t{launch.threads[0]} * launch.threads[1] * launch.threads[2]);
  for (size_t thread = 0; thread < block.size(); ++thread)
    block[thread].position = positionOf(thread, launch.threads);
  for (size_t number = size_t{launch.blocks[0]} * launch.blocks[1] * launch.blocks[2]; number-- > 0;) {
    emulatedPosition[1] = positionOf(number, launch.blocks);
    runBlock(block, number % 2 == 1);
  }
}

extern "C" void __syncthreads() { suspend(State::AtBarrier); }

extern "C" uint64_t emulatedShuffle(uint64_t bits, int distance) {
  runningFiber->offered = bits;
  runningFiber->distance = distance;
  suspend(State::AtShuffle);
  return runningFiber->received;
}

// Kernels are compiled with -fsanitize=kernel-address, so they call these before each access.
// clang-format off
#define FRIT_CHECK_ACCESSES(bytes) \
  extern "C" void __asan_load##bytes##_noabort(void* address) { checkAccess(static_cast<char*>(address), bytes); } \
  extern "C" void __asan_store##bytes##_noabort(void* address) { checkAccess(static_cast<char*>(address), bytes); }
FRIT_CHECK_ACCESSES(1) FRIT_CHECK_ACCESSES(2) FRIT_CHECK_ACCESSES(4) FRIT_CHECK_ACCESSES(8) FRIT_CHECK_ACCESSES(16)
extern "C" void __asan_loadN_noabort(void* address, long bytes) { checkAccess(static_cast<char*>(address), bytes); }
extern "C" void __asan_storeN_noabort(void* address, long bytes) { checkAccess(static_cast<char*>(address), bytes); }
// clang-format on

}  // namespace emulator
