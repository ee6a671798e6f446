// HEADER
#pragma once

#include <algorithm>
#include <cmath>

#include "ops.h"
#include "totals.h"

namespace ragged {
namespace {

// A state takes elements with `add`. `join` gives the result for the elements of two states.
template <class T>
struct Total {
  std::conditional_t<std::is_integral_v<T>, Unsigned<T>, double> sum = 0;

  void add(T x) { sum += x; }
  static auto join(Total a, Total b) { return a.sum + b.sum; }
};

// No float is wider than a double, so this keeps what each addition rounds away.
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

// Sums around the first element that it took. That is in the window, so little cancels.
template <class T>
struct Variance {
  double count = 0, origin = 0, sum = 0, squares = 0;

  void add(T x) {
    origin = count == 0 ? x : origin;
    const double gap = x - origin;
    count += 1, sum += gap, squares += gap * gap;
  }
  static double join(Variance a, Variance b) {
    const double move = a.count * b.count == 0 ? 0 : a.origin - b.origin;
    const double moved = a.sum + a.count * move, sum = moved + b.sum;
    const double squares = a.squares + b.squares + move * (a.sum + moved);
    const double share = 1 / std::max(a.count + b.count, 1.0), out = squares - sum * (sum * share);
    if (__builtin_expect(out >= 0, true)) return out * share;
    return !std::isfinite(sum) ? NAN : std::isfinite(squares) ? 0 : INFINITY;
  }
};

// Compares integer keys in which NaN is highest, because floats would take branches.
template <class T, bool kMax>
struct Extreme {
  using Key = Signed<T>;
  static constexpr Key kTop = std::numeric_limits<Key>::max(), kFlip = kMax ? 0 : -1;
  Key best = encode(kMax ? kLowest<T> : kHighest<T>);

  // Puts the bits of floats in order. It is its own inverse.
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
