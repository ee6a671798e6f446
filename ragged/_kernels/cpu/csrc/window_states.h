// What windows.cc keeps about a run of elements, for each reduction.
//
// A state starts empty, and `add` gives it one more element. `join` gives the result for the
// elements of two states together.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops.h"
#include "totals.h"

namespace ragged {
namespace {

template <class T>
struct Total {
  std::conditional_t<std::is_integral_v<T>, Unsigned<T>, double> sum = 0;

  void add(T x) { sum += x; }
  static auto join(Total a, Total b) { return a.sum + b.sum; }
};

// There is no wider type to add doubles in, so this one keeps track of its rounding errors.
template <>
struct Total<double> {
  ExactTotal exact{};

  void add(double x) { exact.add(x); }
  static double join(Total a, Total b) {
    a.exact.add(b.exact);
    return a.exact.value();
  }
};

template <class T>
struct Mean {
  Total<T> total;
  double count = 0;

  void add(T x) { total.add(x), count += 1; }
  static double join(Mean a, Mean b) {
    return Total<T>::join(a.total, b.total) / std::max(a.count + b.count, 1.0);
  }
};

// Sums the differences from `origin`, its first element, and their squares. The origin lies in the
// window, so the differences are small, and few digits cancel when the squared mean is subtracted.
template <class T>
struct Variance {
  double count = 0, origin = 0, sum = 0, squares = 0;

  void add(T x) {
    origin = count == 0 ? x : origin;
    const double gap = x - origin;
    count += 1, sum += gap, squares += gap * gap;
  }
  static double join(Variance a, Variance b) {
    // Moves the sums of `a` to the origin of `b`.
    const double move = a.count * b.count == 0 ? 0 : a.origin - b.origin;
    const double moved = a.sum + a.count * move, sum = moved + b.sum;
    const double squares = a.squares + b.squares + move * (a.sum + moved);
    const double share = 1 / std::max(a.count + b.count, 1.0), out = squares - sum * (sum * share);
    if (__builtin_expect(out >= 0, true)) return out * share;
    // `out` is NaN, or rounding has made it negative.
    return !std::isfinite(sum) ? NAN : std::isfinite(squares) ? 0 : INFINITY;
  }
};

// The maximum or the minimum. It compares integer keys, in which NaN is the highest, because
// comparing floats that may be NaN would need branches.
template <class T, bool kMax>
struct Extreme {
  using Key = Signed<T>;
  static constexpr Key kTop = std::numeric_limits<Key>::max(), kFlip = kMax ? 0 : -1;
  Key best = encode(kMax ? kLowest<T> : kHighest<T>);

  // Maps the bits of a float to an integer that has the same order. It is its own inverse.
  static Key ordered(Key bits) {
    return std::is_integral_v<T> ? bits : bits ^ (-Key(bits < 0) & kTop);
  }
  static Key encode(T x) {
    Key bits;
    std::memcpy(&bits, &x, sizeof x);
    return x != x ? kTop : ordered(bits) ^ kFlip;
  }

  void add(T x) { best = std::max(best, encode(x)); }
  static T join(Extreme a, Extreme b) {
    const Key bits = ordered(std::max(a.best, b.best) ^ kFlip);
    T x;
    std::memcpy(&x, &bits, sizeof x);
    return x;
  }
};

}  // namespace
}  // namespace ragged
