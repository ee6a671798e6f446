// Runs a block's threads as fibers on one thread of the CPU.
//
// A thread that must wait joins its barrier's list, and the next ready thread runs. The last to
// arrive makes the others ready, ahead of the rest. So one warp gets as far ahead as it may, and a
// missing barrier tends to give a wrong result even without TSan.
//
// This file is never built with a sanitizer. If TSan is linked in, it is told that each fiber is a
// thread, and that only __syncthreads and the ends of a block order them. A shuffle does not.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#define WEAK __attribute__((weak, visibility("default")))
extern "C" {
WEAK void* __tsan_get_current_fiber();
WEAK void* __tsan_create_fiber(unsigned flags);
WEAK void __tsan_switch_to_fiber(void* fiber, unsigned flags);
WEAK void __tsan_acquire(void* address);
WEAK void __tsan_release(void* address);
// The linker defines these, if there is such a section.
extern __attribute__((weak)) volatile uint32_t __start_shared_memory[], __stop_shared_memory[];
}

dim3 threadIdx, blockIdx, gridDim;

namespace emulator {
namespace {

constexpr int kThreads = 256, kLanes = 32, kHost = kThreads, kStackBytes = 1 << 18;

struct Fiber {
  void* resume_at[5];
  void* tsan;
} fibers[kThreads + 1];

struct Barrier {
  int waiting[kThreads], count, line;
  // Rounds alternate, so that a thread that is one round ahead disturbs no thread that is behind.
  int round;
  uint32_t values[2][kLanes];
} block, warps[kThreads / kLanes];

int ready[kThreads], num_ready, num_finished, current = kHost;
char block_start, block_end;
void (*kernel)(void*);
void* kernel_argument;

void fail(const char* what) {
  std::fprintf(stderr, "CUDA emulator: %s\n", what);
  std::abort();
}

void release(void* address) {
  if (__tsan_release) __tsan_release(address);
}

void acquire(void* address) {
  if (__tsan_acquire) __tsan_acquire(address);
}

// GCC's own jumps make no system call, as swapcontext does, and no sanitizer intercepts them.
__attribute__((noinline)) void jump_to(int fiber) {
  current = threadIdx.x = fiber;
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(fibers[fiber].tsan, /*without ordering*/ 1);
  __builtin_longjmp(fibers[fiber].resume_at, 1);
}

__attribute__((noinline)) void run_others() {
  if (num_ready == 0 && num_finished < kThreads) fail("not all threads reach a barrier or shuffle");
  if (!__builtin_setjmp(fibers[current].resume_at)) jump_to(num_ready ? ready[--num_ready] : kHost);
}

void wait(Barrier& barrier, int size) {
  if (barrier.count + 1 < size) {
    barrier.waiting[barrier.count++] = current;
    return run_others();
  }
  while (barrier.count) ready[num_ready++] = barrier.waiting[--barrier.count];
  barrier.round ^= 1;
}

ucontext_t maker;

void fiber_main(int index) {
  if (!__builtin_setjmp(fibers[index].resume_at)) setcontext(&maker);
  for (;;) {
    acquire(&block_start);
    kernel(kernel_argument);
    release(&block_end);
    ++num_finished;
    run_others();
  }
}

__attribute__((noinline)) void make_fiber(int index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {std::malloc(kStackBytes), 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, reinterpret_cast<void (*)()>(fiber_main), 1, index);
  if (__tsan_create_fiber) fibers[index].tsan = __tsan_create_fiber(0);
  volatile bool started = false;
  getcontext(&maker);
  if (started) return;
  started = true;
  setcontext(&context);
}

}  // namespace

void barrier(int line) {
  if (block.count && block.line != line) fail("threads wait at different barriers");
  block.line = line;
  void* round = block.values[block.round];
  release(round);
  wait(block, kThreads);
  acquire(round);
}

uint32_t shuffle(uint32_t value, int lane) {
  Barrier& warp = warps[current / kLanes];
  uint32_t* values = warp.values[warp.round];
  values[current % kLanes] = value;
  wait(warp, kLanes);
  return values[lane];
}

bool run(unsigned blocks, unsigned threads, void (*body)(void*), void* argument) {
  if (blocks == 0 || threads != kThreads) return false;
  static std::mutex one_launch;
  const std::lock_guard<std::mutex> lock(one_launch);
  for (static int made = 0; made < kThreads; ++made) make_fiber(made);
  if (__tsan_get_current_fiber) fibers[kHost].tsan = __tsan_get_current_fiber();
  kernel = body, kernel_argument = argument, gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (auto* word = +__start_shared_memory; word < +__stop_shared_memory; ++word) {
      *word = 0x7fedcba9;  // A NaN, or a huge integer.
    }
    // The first warp leads in one block, and the last in the next.
    for (int i = 0; i < kThreads; ++i) ready[i] = blockIdx.x % 2 ? i : kThreads - 1 - i;
    num_ready = kThreads, num_finished = 0;
    release(&block_start);
    run_others();
    acquire(&block_end);
  }
  return true;
}

}  // namespace emulator
