// Running sums that stay accurate over millions of terms, although they add one term at a time.
#pragma once

#include <cmath>
#include <type_traits>

namespace ragged {

// For float terms. A double has enough spare digits.
struct WideTotal {
  double sum;

  void add(double x) { sum += x; }
  void add(WideTotal other) { sum += other.sum; }
  double value() const { return sum; }
};

// For double terms. Knuth's two-sum finds the exact rounding error of each addition, and `error`
// collects those errors.
struct ExactTotal {
  double sum, error;

  void add(double x) {
    const double next = sum + x, taken = next - sum;
    error += (sum - (next - taken)) + (x - taken);
    sum = next;
  }
  void add(ExactTotal other) { add(other.sum), error += other.error; }
  double value() const { return std::isfinite(sum) ? sum + error : sum; }
};

template <class T>
using TotalOf = std::conditional_t<sizeof(T) == 4, WideTotal, ExactTotal>;

}  // namespace ragged
