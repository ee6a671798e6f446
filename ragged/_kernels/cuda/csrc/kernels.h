// The host functions that launch the CUDA kernels. They do not depend on XLA, so tests can call
// them directly. To learn how the kernels work, read plan.cuh, tile.cuh and block.cuh, in that
// order.
//
// Each function puts a few launches on a stream and returns. It never waits or allocates, so a CUDA
// graph can record it. It throws if a shape or a dtype is not what it expects.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace ragged {

enum class Type { kFloat32, kBfloat16, kInt32, kBool, kOther };

// An array on the device. Its shape starts with the batch axes of a vmap, and each index along
// those is one "member". Where members share the array, the axis has size 1.
struct Buffer {
  void* data;
  Type type;
  int item_bytes;
  std::vector<int64_t> shape;
};

struct Call {
  cudaStream_t stream;
  Buffer offsets;
  Buffer scratch;  // Working memory, of shape [*batch, scratch_words].
};

inline void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("ragged kernel: unexpected ") + what);
}

// How many 4-byte words of scratch one member needs. `width` counts the scalars in an element.
int64_t scratch_words(int64_t rows, int64_t capacity, int64_t width);

// A null pointer stands for an argument that is absent, or for a result that is not wanted.
void reduce(const Call& call, std::string_view op, const Buffer& x, const Buffer* where,
            const Buffer& out);
void gather_sum(const Call& call, const Buffer& indices, const Buffer& table, const Buffer& weights,
                const Buffer& out);
void scan(const Call& call, std::string_view op, bool reverse, bool exclusive, const Buffer& x,
          const Buffer& out);
void recurrence(const Call& call, bool reverse, bool exclusive, const Buffer& decay,
                const Buffer& inputs, const Buffer& out);
void softmax(const Call& call, const Buffer& x, const Buffer* logsumexp, const Buffer* logs,
             const Buffer* shares);
void centre(const Call& call, bool transposed, const Buffer& shares, const Buffer& y,
            const Buffer& out);
void broadcast(const Call& call, bool over_padding, const Buffer& per_row, const Buffer& out);
void gather_dot(const Call& call, const Buffer& indices, const Buffer& table, const Buffer& per_row,
                const Buffer& out);

}  // namespace ragged
