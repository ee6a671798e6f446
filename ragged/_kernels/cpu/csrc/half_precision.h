// Reads bfloat16 and float16 as float, a vector at a time, so that no array needs a float32 copy.
//
// Below, S is the type in memory and T is the type to compute in. They may be the same.
#pragma once

#include "simd.h"

namespace ragged {

struct Bfloat16 {
  uint16_t bits;
  static RAGGED_INLINE Vec<float> widen(Vec<int32_t> bits) {
    return (Vec<float>)((Vec<uint32_t>)bits << 16);
  }
};

struct Float16 {
  uint16_t bits;
  static RAGGED_INLINE Vec<float> widen(Vec<int32_t> bits) {
    constexpr int32_t kBiasGap = (127 - 15) << 23;
    const Vec<int32_t> magnitude = bits & 0x7fff, sign = (bits > 0x7fff) & INT32_MIN;
    const Vec<int32_t> normal = (magnitude << 13) + kBiasGap + ((magnitude >= 0x7c00) & kBiasGap);
    // A subnormal float16 is converted from an integer. Shifting its bits would give a subnormal
    // float, which XLA's threads treat as zero.
    const Vec<float> small = __builtin_convertvector(magnitude, Vec<float>) * 0x1p-24f;
    return (Vec<float>)((magnitude < 0x400 ? (Vec<int32_t>)small : normal) | sign);
  }
};

// A vector of T from the stored scalars at(0), at(1), ...
template <class T, class F, int... I>
RAGGED_INLINE Vec<T> read_each(F at, std::integer_sequence<int, I...>) {
  using S = decltype(at(0));
  if constexpr (std::is_same_v<S, T>) {
    return Vec<T>{at(I)...};
  } else {
    return S::widen(Vec<int32_t>{at(I).bits...});
  }
}

template <class T, class S>
RAGGED_INLINE T read_one(S x) {
  return read_each<T>([=](int) { return x; }, EachLane<T>{})[0];
}

// The same as `load` in simd.h, but the scalars in memory have type S.
template <class T, class S>
RAGGED_INLINE Vec<T> read(const S* from) {
  if constexpr (std::is_same_v<S, T>) {
    return load(from);
  } else {
#ifdef __AVX2__  // GCC would convert the two halves of the vector separately.
    return S::widen((Vec<int32_t>)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)));
#else
    typedef uint16_t Halves __attribute__((vector_size(kVectorBytes / 2)));
    Halves halves;
    std::memcpy(&halves, from, sizeof halves);
    return S::widen(__builtin_convertvector(halves, Vec<int32_t>));
#endif
  }
}

template <class T, class S>
RAGGED_INLINE Vec<T> read(const S* from, int64_t n) {
  if constexpr (std::is_same_v<S, T>) {
    return load(from, n);
  } else {
    return read_each<T>([=](int i) { return i < n ? from[i] : S{}; }, EachLane<T>{});
  }
}

}  // namespace ragged
