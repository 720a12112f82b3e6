// Threads live here, in the host library, so that no kernel brings a threading runtime of its own.
#pragma once

#include <cstdint>

namespace frit::cpu {

/// OMP_NUM_THREADS, or else the cores that this process may use. 1 in a child made by fork.
int teamSize();
/// How many threads a plan's work is cut for. A team of any size runs it.
int threadCount();

void startTeam(int threads, void (*run)(const void*, int64_t, int64_t), const void* context);

/// Calls `run(context, begin, end)` from several threads, on ranges that cover 0 to `count`.
void runInParallel(int64_t count, void (*run)(const void*, int64_t, int64_t), const void* context);

/// Calls `body(rank, size)`, which must not throw, on each thread of a team of at most `threads`.
template <class Body>
void runTeam(int threads, const Body& body) {
  if (threads == 1) return body(0, 1);
  startTeam(
      threads,
      [](const void* context, int64_t rank, int64_t size) {
        (*static_cast<const Body*>(context))(rank, size);
      },
      &body);
}

}  // namespace frit::cpu
