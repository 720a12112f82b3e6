// Threads live here, in the host library, so that no kernel brings a threading runtime of its own.
#pragma once

#include <cstdint>

namespace frit::cpu {

/// OMP_NUM_THREADS, or else the cores that this process may use. 1 in a child made by fork.
int threadCount();

/// Calls `run(context, begin, end)` from several threads, on ranges that cover 0 to `count`. What one of them
/// throws is thrown here, once all have ended.
void runInParallel(int64_t count, void (*run)(const void*, int64_t, int64_t), const void* context);

/// Calls `body(begin, end)` on ranges that cover 0 to `count`: on several threads if `parallel`.
template <class Body>
void parallelFor(int64_t count, bool parallel, const Body& body) {
  if (!parallel || count < 2) return body(0, count);
  runInParallel(
      count,
      [](const void* context, int64_t begin, int64_t end) {
        (*static_cast<const Body*>(context))(begin, end);
      },
      &body);
}

/// Memory of the calling thread that starts on a cache line. It lasts until the thread asks for more.
char* threadScratch(int64_t bytes);
/// The same, for the tiles that a step holds while it runs kernels with scratch memory of their own.
char* threadTiles(int64_t bytes);
/// The same, for the workspace of the plan that this thread runs.
char* threadWorkspace(int64_t bytes);

}  // namespace frit::cpu
