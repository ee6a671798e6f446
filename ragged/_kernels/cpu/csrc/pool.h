// A parallel loop on XLA's thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ragged {

using Pool = xla::ffi::ThreadPool;

// Runs body(0) ... body(count - 1) on up to `max_threads` threads.
//
// The calling thread runs iterations too, and waits only for those that another thread has already
// claimed. So a busy pool cannot cause a deadlock, even if the caller is one of the pool's threads.
inline void parallel_for(Pool& pool, int64_t count, int64_t max_threads,
                         const std::function<void(int64_t)>& body) {
  int64_t threads = std::min(count, max_threads);
  if (threads > 1) threads = std::min(threads, pool.num_threads());
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }

  struct Progress {
    std::atomic<int64_t> claimed{0}, finished{0};
    std::atomic<bool> out_of_memory{false};
    std::fenv_t rounding;
  };
  // A helper thread may start after this call has returned, so it shares ownership. It then finds
  // nothing left to claim, and never touches `body`.
  auto progress = std::make_shared<Progress>();
  const int64_t step = std::max<int64_t>(1, count / (64 * threads));
  auto work = [progress, count, step, body = &body] {
    for (int64_t first; (first = progress->claimed.fetch_add(step)) < count;) {
      int64_t last = std::min(first + step, count);
      try {
        for (int64_t i = first; i < last; ++i) (*body)(i);
      } catch (const std::bad_alloc&) {  // The only error that a body may raise.
        progress->out_of_memory = true;
      }
      progress->finished.fetch_add(last - first, std::memory_order_release);
    }
  };

  // Some threads flush subnormal numbers to zero and others do not. Each helper takes on the
  // caller's floating-point settings, so that a result does not depend on its thread.
  std::fegetenv(&progress->rounding);
  for (int64_t helper = 1; helper < threads; ++helper) {
    pool.Schedule([progress, work] {
      std::fenv_t own;
      std::fegetenv(&own);
      std::fesetenv(&progress->rounding);
      work();
      std::fesetenv(&own);
    });
  }
  work();
  while (progress->finished.load(std::memory_order_acquire) < count) std::this_thread::yield();
  if (progress->out_of_memory) throw std::bad_alloc();
}

}  // namespace ragged
