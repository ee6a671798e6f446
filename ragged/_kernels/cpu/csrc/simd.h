// SIMD vectors, written with the vector extensions of GCC and Clang.
//
// A Vec<T> holds kLanes<T> scalars, each in a "lane". T has 4 or 8 bytes. A function whose last
// argument is an integer sequence takes EachLane<T>{} there, which gives it the lanes' numbers at
// compile time.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define RAGGED_INLINE inline __attribute__((always_inline))
// The function is compiled once, and not into each caller. That keeps the build quick.
#define RAGGED_ONCE __attribute__((noinline, flatten))
#define RAGGED_INLINE_LAMBDA __attribute__((always_inline))

namespace ragged {

#ifdef __AVX2__
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;  // SSE2 and NEON
#endif

template <class T>
struct VecOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vec = typename VecOf<T>::type;
template <class V>
using Scalar = std::decay_t<decltype(std::declval<V>()[0])>;
template <class T>
using Signed = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
using Unsigned = std::make_unsigned_t<Signed<T>>;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T>
using EachLane = std::make_integer_sequence<int, kLanes<T>>;

// A vector with x in every lane.
template <class T, int... I>
RAGGED_INLINE Vec<T> splat(T x, std::integer_sequence<int, I...>) {
  return Vec<T>{((void)I, x)...};
}
template <class T>
RAGGED_INLINE Vec<T> splat(T x) {
  return splat(x, EachLane<T>{});
}

// A mask of the first n lanes, for 0 <= n <= kLanes.
template <class T>
RAGGED_INLINE Vec<Signed<T>> first_lanes(int64_t n) {
  alignas(64) static constexpr int32_t kWindow[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
  Vec<Signed<T>> mask;
  std::memcpy(&mask, kWindow + 8 - n * (int64_t{sizeof(T)} / 4), sizeof mask);
  return mask;
}

// Takes the first n lanes from v, and the others from `fill`.
template <class V>
RAGGED_INLINE V keep_first(int64_t n, V v, V fill) {
  const auto mask = first_lanes<Scalar<V>>(n);
  using Bits = decltype(mask);
  return (V)((((Bits)v ^ (Bits)fill) & mask) ^ (Bits)fill);
}

template <class T, int... I>
RAGGED_INLINE Vec<T> lane_numbers(std::integer_sequence<int, I...>) {
  return Vec<T>{I...};
}

template <class T>
RAGGED_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
RAGGED_INLINE void store(T* to, Vec<T> v) {
  std::memcpy(to, &v, sizeof v);
}

// A partial load or store touches only the first n scalars in memory. The other lanes load as zero.
template <class T>
RAGGED_INLINE Vec<T> load(const T* from, int64_t n) {
#ifdef __AVX2__
  return (Vec<T>)_mm256_maskload_ps((const float*)from, (__m256i)first_lanes<T>(n));
#else
  Vec<T> v{};
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < n) v[i] = from[i];
  }
  return v;
#endif
}

template <class T>
RAGGED_INLINE void store(T* to, Vec<T> v, int64_t n) {
#ifdef __AVX2__
  _mm256_maskstore_ps((float*)to, (__m256i)first_lanes<T>(n), (__m256)v);
#else
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < n) to[i] = v[i];
  }
#endif
}

// Does the same as the partial store, with branches in place of a mask. It is quicker if n is the
// same on each call, because masked stores are slow on AMD's CPUs.
template <class T>
RAGGED_INLINE void store_fixed(T* to, Vec<T> v, int64_t n) {
  if (n == kLanes<T>) return store(to, v);
  T lanes[kLanes<T>];
  store(lanes, v);
  int64_t done = 0;
  for (int part = kLanes<T> / 2; part > 0; part /= 2) {
    if (n & part) std::memcpy(to + done, lanes + done, part * sizeof(T)), done += part;
  }
}

// Numbers the lanes of a and then those of b. Lane k of the result is the lane with number I[k].
template <int... I, class V>
RAGGED_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Vec<Signed<Scalar<V>>>{I...});
#endif
}

// Exchanges each lane i with lane i ^ kDistance.
template <int kDistance, class V, int... I>
RAGGED_INLINE V swap_lanes(V v, std::integer_sequence<int, I...>) {
  return shuffle<(I ^ kDistance)...>(v, v);
}

// Moves lane i to lane i + kDistance, which may be negative. Lanes left vacant come from `fill`.
template <int kDistance, class V, int... I>
RAGGED_INLINE V shift_lanes(V v, V fill, std::integer_sequence<int, I...>) {
  constexpr int n = sizeof...(I);
  return shuffle<(I - kDistance >= 0 && I - kDistance < n ? I - kDistance : n + I)...>(v, fill);
}

// One step of a transpose. In each square of 2 x 2 blocks of kDistance lanes, it exchanges the top
// right block, in a, with the bottom left one, in b.
template <int kDistance, class V, int... I>
RAGGED_INLINE void swap_corners(V& a, V& b, std::integer_sequence<int, I...>) {
  constexpr int n = sizeof...(I);
  const V upper = shuffle<(I & kDistance ? n + I - kDistance : I)...>(a, b);
  b = shuffle<(I & kDistance ? n + I : I + kDistance)...>(a, b);
  a = upper;
}

// Transposes a square of kLanes vectors.
template <int kDistance = 1, class V>
RAGGED_INLINE void transpose_lanes(V* rows) {
  if constexpr (kDistance < kLanes<Scalar<V>>) {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<Scalar<V>>; ++i) {
      if (i & kDistance)
        swap_corners<kDistance>(rows[i - kDistance], rows[i], EachLane<Scalar<V>>{});
    }
    transpose_lanes<2 * kDistance>(rows);
  }
}

// Every lane of the result combines all lanes of v.
template <class Op, int kDistance = 1, class V>
RAGGED_INLINE V fold_lanes(V v) {
  if constexpr (kDistance == kLanes<Scalar<V>>) {
    return v;
  } else {
    V other = swap_lanes<kDistance>(v, EachLane<Scalar<V>>{});
    return fold_lanes<Op, 2 * kDistance>(Op::combine(v, other));
  }
}

// One step of fold_each. It combines each pair of neighbouring lanes in a and in b, and packs the
// results into one vector. AVX2's quick shuffles stay within 16 bytes, so the two halves of a
// vector are kept apart until the last step. A half has `g` lanes.
template <class Op, bool kLast, class V, int... I>
RAGGED_INLINE V fold_pairs(V a, V b, std::integer_sequence<int, I...>) {
  constexpr int n = sizeof...(I), g = 16 / sizeof(Scalar<V>), h = g / 2;
  if constexpr (kLast && n > g) {
    return Op::combine(shuffle<(I / g * n + I % g)...>(a, b),
                       shuffle<(I / g * n + I % g + g)...>(a, b));
  } else {
    return Op::combine(shuffle<(I % g / h * n + I / g * g + I % h * 2)...>(a, b),
                       shuffle<(I % g / h * n + I / g * g + I % h * 2 + 1)...>(a, b));
  }
}

// Folds kCount vectors at once, one per lane. Lane i of the result has the same bits as
// fold_lanes(vector(first + i)), at a third of the cost.
template <class Op, int kCount, int kTotal = kCount, class F>
RAGGED_INLINE auto fold_each(int64_t first, F vector) {
  if constexpr (kCount == 1) {
    return vector(first);
  } else {
    auto a = fold_each<Op, kCount / 2, kTotal>(first, vector);
    auto b = fold_each<Op, kCount / 2, kTotal>(first + kCount / 2, vector);
    return fold_pairs<Op, kCount == kTotal>(a, b, std::make_integer_sequence<int, kTotal>{});
  }
}

// Lane i of the result combines lanes 0 to i of v, or with kReverse lanes i to the last.
template <class Op, bool kReverse, int kDistance = 1, class V>
RAGGED_INLINE V scan_lanes(V v) {
  if constexpr (kDistance == kLanes<Scalar<V>>) {
    return v;
  } else {
    V earlier = shift_lanes<(kReverse ? -kDistance : kDistance)>(v, splat(Op::kIdentity),
                                                                 EachLane<Scalar<V>>{});
    return scan_lanes<Op, kReverse, 2 * kDistance>(Op::combine(earlier, v));
  }
}

}  // namespace ragged
