// Totals that take one term at a time, and do not drift.
#pragma once

#include <cmath>
#include <type_traits>

namespace ragged {

struct WideTotal {
  double sum;

  void add(double x) { sum += x; }
  void add(WideTotal other) { sum += other.sum; }
  double value() const { return sum; }
};

// Knuth's two-sum finds the exact error of each addition.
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
