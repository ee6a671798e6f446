// The operations of reductions and scans. Each has an identity, and combines an earlier value `a`
// with a later value `b`.
#pragma once

#include <cmath>
#include <string_view>
#include <type_traits>

#include "block.cuh"
#include "kernels.h"

namespace ragged {

// Integers must wrap on overflow, and C++ defines that only for unsigned ones.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint32_t, T>;

template <class T>
struct Sum {
  using Value = T;
  static RAGGED_DEVICE T identity() { return 0; }
  static RAGGED_DEVICE T combine(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
};

template <class T>
struct Prod {
  using Value = T;
  static RAGGED_DEVICE T identity() { return 1; }
  static RAGGED_DEVICE T combine(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
};

template <class T, bool kHighest>
struct Extreme {
  using Value = T;
  static RAGGED_DEVICE T identity() {
    if constexpr (std::is_integral_v<T>) {
      return kHighest ? INT32_MIN : INT32_MAX;
    } else {
      return kHighest ? -INFINITY : INFINITY;
    }
  }
  static RAGGED_DEVICE T combine(T a, T b) { return (kHighest ? a > b : a < b) || a != a ? a : b; }
};

// x - peak for x <= peak. Where both are the same infinity, it gives 0 in place of NaN.
RAGGED_DEVICE float minus_peak(float x, float peak) { return x == peak ? 0.f : x - peak; }

struct LogSumExp {
  using Value = float;
  static RAGGED_DEVICE float identity() { return -INFINITY; }
  static RAGGED_DEVICE float combine(float a, float b) {
    const float high = a > b ? a : b, low = a > b ? b : a;
    return high + log1pf(expf(minus_peak(low, high)));
  }
};

// A scan with this operation copies each row's first item over the row. It has no true identity, so
// the scan's very first item must be marked as the start of a row.
template <class T>
struct First {
  using Value = T;
  static RAGGED_DEVICE T identity() { return 0; }
  static RAGGED_DEVICE T combine(T a, T) { return a; }
};

// Whether an operation also has "narrow" kernels, which are compiled for a width of 1. Only the
// commonest do, because each kernel lengthens the build.
template <class Op>
constexpr bool kHasNarrow =
    std::is_same_v<Op, Sum<float>> || std::is_same_v<Op, Extreme<float, true>> ||
    std::is_same_v<Op, Extreme<float, false>>;

// Calls `body` with the operation of this name, on floats or on integers.
template <class Body>
void with_op(std::string_view name, Type type, Body body) {
  auto on = [&](auto zero) {
    using T = decltype(zero);
    if (name == "sum") return body(Sum<T>{});
    if (name == "prod") return body(Prod<T>{});
    if (name == "max") return body(Extreme<T, true>{});
    require(name == "min", "operation");
    body(Extreme<T, false>{});
  };
  type == Type::kInt32 ? on(int32_t{}) : on(float{});
}

}  // namespace ragged
