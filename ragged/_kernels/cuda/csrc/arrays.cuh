// How a kernel finds one member's part of an array, and reads it in the right dtype.
//
// Each tile branches on the dtype once, at run time. Compiling a kernel for each dtype would be no
// faster, and would make the build several times as long.
#pragma once

#include <type_traits>

#include "block.cuh"
#include "kernels.h"

namespace ragged {

// The upper half of a float.
struct Bfloat16 {
  uint16_t bits;

  RAGGED_DEVICE explicit Bfloat16(float x) {
    const uint32_t word = bit_cast<uint32_t>(x);
    // Rounds to the nearest, with ties to even. NaN is handled apart, because rounding its bits
    // could give a number.
    bits = uint16_t(x != x ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  RAGGED_DEVICE explicit operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

struct Array {
  // A group of neighbouring batch axes along which the array is not shared, treated as one axis of
  // size `count`. One step along it passes `members` members of the batch, and `scalars` scalars of
  // the array.
  struct Axes {
    uint32_t members, count;
    int64_t scalars;
  };
  static constexpr int kMostAxes = 4;

  void* data;  // It is null if the array is absent.
  Type type;
  int num_axes;
  Axes axes[kMostAxes];

  // How many scalars lie before a member's part.
  RAGGED_DEVICE int64_t start_of(uint32_t member) const {
    int64_t scalars = 0;
    if (member == 0) return 0;  // Without a batch, no thread has to divide.
#pragma unroll
    for (int k = 0; k < kMostAxes; ++k) {
      if (k < num_axes) scalars += member / axes[k].members % axes[k].count * axes[k].scalars;
    }
    return scalars;
  }

  template <class T>
  RAGGED_DEVICE T* of(uint32_t member) const {
    return static_cast<T*>(data) + start_of(member);
  }

  // Calls `body` with a pointer to a member's part, of the type that the array stores. That is T,
  // or bfloat16 if T is float. With `kOrIntegers` it may also be int32 or bool.
  template <class T, bool kOrIntegers = false, class Body>
  RAGGED_DEVICE auto with_part(uint32_t member, Body body) const {
    const int64_t at = start_of(member);
    if constexpr (std::is_same_v<T, float>) {
      if (type == Type::kBfloat16) return body(static_cast<Bfloat16*>(data) + at);
      if constexpr (kOrIntegers) {
        if (type == Type::kInt32) return body(static_cast<int32_t*>(data) + at);
      }
    }
    if constexpr (kOrIntegers) {
      if (type == Type::kBool) return body(static_cast<uint8_t*>(data) + at);
    }
    return body(static_cast<T*>(data) + at);
  }
};

inline bool is_float(const Buffer& x) {
  return x.type == Type::kFloat32 || x.type == Type::kBfloat16;
}

inline size_t batch_rank(const Call& call) { return call.scratch.shape.size() - 1; }

// The size of the first axis after the batch axes.
inline int64_t length_of(const Call& call, const Buffer& x) {
  require(x.shape.size() > batch_rank(call), "rank");
  return x.shape[batch_rank(call)];
}

// How many scalars each entry of that axis holds.
inline int64_t width_of(const Call& call, const Buffer& x) {
  int64_t width = 1;
  for (size_t d = batch_rank(call) + 1; d < x.shape.size(); ++d) width *= x.shape[d];
  return width;
}

// The kernel's view of `x`. It throws unless each member has `length` entries of `width` scalars.
inline Array array_of(const Call& call, const Buffer& x, int64_t length, int64_t width) {
  require(length_of(call, x) == length && width_of(call, x) == width, "shape");
  Array array{x.data, x.type, 0, {}};
  int64_t members = 1, scalars = length * width;
  bool adjoins = false;
  for (size_t d = batch_rank(call); d-- > 0;) {
    const int64_t size = call.scratch.shape[d];
    require(x.shape[d] == size || x.shape[d] == 1, "batch shape");
    if (size == 1) continue;
    if (x.shape[d] == size) {
      if (!adjoins) {
        require(array.num_axes < Array::kMostAxes, "number of batch axes");
        array.axes[array.num_axes++] = {uint32_t(members), 1, scalars};
      }
      array.axes[array.num_axes - 1].count *= uint32_t(size);
      scalars *= size;
    }
    adjoins = x.shape[d] == size;
    members *= size;
  }
  return array;
}

}  // namespace ragged
