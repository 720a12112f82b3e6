// Three GPUs made of host memory, behind the interfaces of the driver, NVRTC, cuBLASLt and cuDNN.
//
// It is stricter than a GPU. Work waits in a queue until something synchronises, and one stream never
// waits for another. The host cannot touch device
// memory, and a kernel can touch nothing else. Any misuse ends the process with a message.
#pragma once

#include <cuda.h>

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

struct CUctx_st {
  int index;
  int arch;
  bool isComplete;  ///< It has memory pools, cuBLASLt and cuDNN.
};

struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::vector<CUdeviceptr> allocations;
};

struct CUstream_st {
  CUcontext context;
  CUgraph capture = nullptr;
};

struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t time = 0;  ///< How much work had been queued when it was recorded.
};

namespace emulator {

constexpr size_t kDeviceBytes = size_t{4} << 30;

/// The second is newer than NVRTC 13, and the third is older.
inline std::array<CUctx_st, 3> contexts{{{0, 90, true}, {1, 130, false}, {2, 60, false}}};
inline thread_local CUcontext currentContext = nullptr;
/// Guards all that follows.
inline std::mutex mutex;

[[noreturn]] void misuse(const char* what);
inline void require(bool holds, const char* otherwise) {
  if (!holds) misuse(otherwise);
}
/// An address in the library that plays the driver. NVRTC 12 is played by one of its own.
const void* driverAddress();
/// The calling thread's, which must be set.
CUctx_st& context();

/// Null if the current GPU is full. The memory starts out as NaNs.
char* allocate(size_t bytes);
void release(const char* address);
/// Requires that the bytes are in one live allocation of that GPU.
void checkOnDevice(int device, const void* address, size_t bytes);

/// Queues the work, or adds it to the graph that the stream is capturing.
void enqueue(CUstream stream, std::function<void()> work);
/// All of it, or that which came before the event on its stream.
void finishQueuedWork(const CUevent_st* until = nullptr);
inline uint64_t workQueued = 0;
inline int openCaptures = 0;

/// As a tensor core takes a float32 operand: with only this many bits after the leading one.
inline double roundedTo(int bits, double value) {
  const uint32_t unit = 1U << (23 - bits);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + unit / 2) & -unit);
}

struct Range {
  const char* begin;
  const char* end;
};

struct Launch {
  void (*entry)(const void* parameter);
  std::vector<char> parameter;
  std::array<unsigned, 3> blocks;
  std::array<unsigned, 3> threads;
  int device;
  Range module;
};

/// One word for each GPU in host memory, which kernels may write.
inline std::array<int, contexts.size()> mappedWords{};

/// Runs the threads of each block as fibers.
void runGrid(const Launch& launch);

}  // namespace emulator
