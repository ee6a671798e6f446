// Stands in for NVIDIA's header, so that g++ compiles the CUDA kernels unchanged for a CPU.
//
// Blocks run one at a time, so shared memory is an ordinary global. Each CUDA thread is a fiber,
// which runs until it must wait at a barrier or a shuffle. It cannot show a race between blocks,
// the GPU's own rounding of exp, log and division, a fault of NVIDIA's compiler, or any speed.
#pragma once

#include <algorithm>
#include <cstdint>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#ifdef __SANITIZE_ADDRESS__
#define __shared__  // ASan guards no variable that has a section of its own.
#else
#define __shared__ __attribute__((section("shared_memory")))  // Each block finds garbage there.
#endif

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
extern dim3 threadIdx, blockIdx, gridDim;

namespace emulator {
bool run(unsigned blocks, unsigned threads, void (*body)(void*), void* argument);
void barrier(int line);
uint32_t shuffle(uint32_t value, int lane);
}  // namespace emulator

using std::max;
using std::min;

#define __syncthreads() emulator::barrier(__LINE__)

inline uint32_t __shfl_sync(unsigned mask, uint32_t value, int lane) {
  if (mask != 0xffffffffu) __builtin_trap();
  return emulator::shuffle(value, lane);
}

inline uint32_t atomicOr(uint32_t* word, uint32_t bits) {
  return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
}

inline int __ldg(const int* x) { return *x; }
inline float __fdividef(float a, float b) { return a / b; }

using cudaStream_t = struct Stream*;
using cudaError_t = int;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  auto call = [&] { kernel(arguments...); };
  auto body = [](void* pointer) { (*static_cast<decltype(call)*>(pointer))(); };
  return !emulator::run(config->gridDim.x, config->blockDim.x, body, &call);
}
