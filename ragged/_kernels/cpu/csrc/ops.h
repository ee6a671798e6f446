// The operations of reductions and scans. Each has an identity, and combines two vectors lane by
// lane.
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

// Max and Min give NaN if either argument is NaN.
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

// A maximum in one instruction, which may drop a NaN. Softmax can use it, because exp(x - peak)
// brings the NaN back.
template <class T>
struct Peak {
  static constexpr T kIdentity = kLowest<T>;
  static RAGGED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return a > b ? a : b; }
};

// x - peak for x <= peak. Where both are the same infinity, it gives 0 in place of NaN.
template <class V>
RAGGED_INLINE V minus_peak(V x, V peak) {
  return x == peak ? V{} : x - peak;
}

// exp(x - peak) for x <= peak.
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
