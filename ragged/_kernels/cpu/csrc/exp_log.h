// exp and log on vectors, for only the arguments that softmax and logsumexp need.
//
// Each splits off a power of two, which it reads from or writes to the exponent's bits, and
// evaluates a short series on what is left. NaN gives NaN.
#pragma once

#include <array>
#include <limits>

#include "simd.h"

namespace ragged {

template <class T>
constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
template <class T>
constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
constexpr long double kLn2 = 0.693147180559945309417232121458176568L;

template <class T, int kTerms, class F>
constexpr std::array<T, kTerms> series(F coefficient) {
  std::array<T, kTerms> terms{};
  for (int k = 0; k < kTerms; ++k) terms[k] = T(coefficient(k));
  return terms;
}

// terms[k] + terms[k + kStep] * x + terms[k + 2 * kStep] * x * x + ...
template <size_t k, size_t kStep, class V, class T, size_t kTerms>
RAGGED_INLINE V horner(V x, const std::array<T, kTerms>& terms) {
  if constexpr (k + kStep >= kTerms) {
    return splat(terms[k]);
  } else {
    return horner<k + kStep, kStep>(x, terms) * x + terms[k];
  }
}

// terms[0] + terms[1] * x + ... The odd and the even terms form two chains, which the CPU runs side
// by side. The two largest terms are added last, for accuracy.
template <class V, class T, size_t kTerms>
RAGGED_INLINE V polynomial(V x, const std::array<T, kTerms>& terms) {
  const V rest = horner<3, 2>(x * x, terms) * x + horner<2, 2>(x * x, terms);
  return (rest * x + terms[1]) * x + terms[0];
}

constexpr double inverse_factorial(int k) { return k == 0 ? 1.0 : inverse_factorial(k - 1) / k; }
constexpr double inverse_odd(int k) { return 1.0 / (2 * k + 1); }

// exp(x) for x <= 0, as 2**n * exp(x - n ln 2). A subnormal result is zero, as in XLA's CPU code.
template <class V>
RAGGED_INLINE V exp_nonpositive(V x) {
  using T = Scalar<V>;
  using Bits = Vec<Unsigned<T>>;
  // Adding kRound rounds a number to an integer n, and leaves n + kExponentBias in the lowest bits.
  constexpr T kRound = T(3) * T(1ull << (kFractionBits<T> - 1)) + kExponentBias<T>;
  // ln 2 is kHigh + kLow. kHigh has few digits, so that n * kHigh is exact.
  constexpr T kHigh = sizeof(T) == 4 ? T(45426.0 / 65536) : T(2977044471.0 / 4294967296);
  constexpr T kLow = sizeof(T) == 4 ? T(1.428606820309417e-6) : T(1.9082149292705877e-10);
  constexpr auto kTaylor = series<T, sizeof(T) == 4 ? 8 : 14>(inverse_factorial);

  // At kFloor all the bits of `power_of_two` are zero, so the result is zero.
  constexpr T kFloor = T(-kExponentBias<T> * kLn2);

  x = kFloor > x ? splat(kFloor) : x;
  V rounded = x * T(1 / kLn2) + kRound;
  V n = rounded - kRound;
  V remainder = x - n * kHigh - n * kLow;
  V power_of_two = (V)((Bits)rounded << kFractionBits<T>);
  return polynomial(remainder, kTaylor) * power_of_two;
}

// log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x)).
template <class V>
RAGGED_INLINE V log1p_unit(V x) {
  using T = Scalar<V>;
  constexpr auto kAtanh = series<T, sizeof(T) == 4 ? 7 : 16>(inverse_odd);
  V twice = x / (T(1) + T(0.5) * x);  // Halving first would flush the smallest x to zero.
  return twice * polynomial(T(0.25) * twice * twice, kAtanh);
}

// log(x) for finite x >= 1. Zero gives a finite value.
template <class V>
RAGGED_INLINE V log_at_least_one(V x) {
  using T = Scalar<V>;
  using Bits = Vec<Unsigned<T>>;
  constexpr Unsigned<T> kUnit = Unsigned<T>{1} << kFractionBits<T>;
  // AVX2 cannot convert int64 to double, so this writes the exponent into the lowest bits of kUnit,
  // and subtracts kUnit again.
  V exponent =
      (V)((Bits)x >> kFractionBits<T> | (Bits)splat(T(kUnit))) - T(kUnit + kExponentBias<T>);
  V fraction = (V)(((Bits)x & (kUnit - 1)) | (Bits)splat(T(1))) - T(1);
  return x == x ? exponent * T(kLn2) + log1p_unit(fraction) : x;
}

}  // namespace ragged
