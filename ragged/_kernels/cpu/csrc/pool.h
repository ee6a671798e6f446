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

// Runs body(0) ... body(count - 1) on up to max_threads threads.
//
// The caller works too, and waits only for iterations that a helper has already claimed.
// So a busy pool cannot deadlock, even when the caller is one of its threads.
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
  // Shared, because a helper may start after this call has returned. It then claims nothing.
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

  // Threads may differ in whether they flush subnormals. Results must not.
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
