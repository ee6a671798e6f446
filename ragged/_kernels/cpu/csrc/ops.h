// The associative operations: each is an identity and a way to combine two vectors.
#pragma once

#include <limits>

#include "exp_log.h"

namespace ragged {

template <class T>
constexpr T kHighest = std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity()
                                                   : std::numeric_limits<T>::max();
template <class T>
constexpr T kLowest = std::is_floating_point_v<T> ? -kHighest<T> : std::numeric_limits<T>::min();

template <class Op>
using ValueOf = std::remove_const_t<decltype(Op::kIdentity)>;

template <class T>
struct Sum {
  static constexpr T kIdentity = 0;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return a + b; }
};

template <class T>
RAGGED_INLINE T add_lanes(Vec<T> v) {
  return fold_lanes<Sum<T>>(v)[0];
}

template <class T>
struct Prod {
  static constexpr T kIdentity = 1;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return a * b; }
};

template <class T>
struct Max {
  static constexpr T kIdentity = kLowest<T>;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return ((a > b) | (a != a)) ? a : b; }
};

template <class T>
struct Min {
  static constexpr T kIdentity = kHighest<T>;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return ((a < b) | (a != a)) ? a : b; }
};

// A maximum that may lose a NaN. One instruction, for callers that meet the NaN again.
template <class T>
struct Peak {
  static constexpr T kIdentity = kLowest<T>;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return a > b ? a : b; }
};

// x - peak for x <= peak. It is 0 at an infinite peak too, where the difference is NaN.
template <class V>
RAGGED_INLINE V minus_peak(V x, V peak) {
  return x == peak ? V{} : x - peak;
}

template <class V>
RAGGED_INLINE V relative_weight(V x, V peak) {
  return exp_nonpositive(minus_peak(x, peak));
}

template <class T>
struct LogSumExp {
  static constexpr T kIdentity = kLowest<T>;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) {
    Vec<T> high = a > b ? a : b, low = a > b ? b : a;
    return high + log1p_unit(relative_weight(low, high));
  }
};

}  // namespace ragged
