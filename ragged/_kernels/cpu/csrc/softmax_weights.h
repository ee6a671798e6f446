// What logsumexp and softmax both need from a row: its maximum, called the peak, and the total of
// its weights. An element's weight is exp(x - peak), which cannot overflow.
#pragma once

#include "row_walks.h"

namespace ragged {

template <class T>
struct Weights {
  using V = Vec<T>;
  V peak, total;

  template <class Span>
  static RAGGED_INLINE Weights of(Span span, const T* x) {
    const V peak = fold<Peak<T>>(span, elements(x));
    return {peak, fold<Sum<T>>(span, [=](auto at) { return relative_weight(at(x), peak); })};
  }

  RAGGED_INLINE V logsumexp() const { return peak + log_at_least_one(total); }
  // softmax is weight * scale, and log_softmax is x - peak + log_scale. For a row that holds only
  // -inf, they are 0 and -inf.
  RAGGED_INLINE V scale() const { return (peak == kLowest<T> ? V{} : splat(T(1))) / total; }
  RAGGED_INLINE V log_scale() const {
    return (peak == kLowest<T> ? peak : V{}) - log_at_least_one(total);
  }
};

// The peaks and the totals of a chunk of tiny rows. Each peak is first repeated over its row's
// slots, so that exp can run on full vectors whatever the rows.
template <class T>
struct TinyWeights {
  typename TinyRows<T>::PerRow peaks, totals;
  typename TinyRows<T>::Slots slot_peaks, weights;

  RAGGED_INLINE TinyWeights(TinyRows<T> rows, const T* x) {
    rows.template fold<Peak<T>>(peaks, [=](int64_t) { return elements(x); });
    // The loops read up to a vector past the end. Left uninitialised, that could hold subnormal
    // numbers, which are slow.
    for (T* slots : {slot_peaks, weights}) store(slots + rows.chunk.slots(), Vec<T>{});
    rows.spread(peaks, slot_peaks);
    rows.write_slots(weights, [&](auto at) { return relative_weight(at(x), at(slot_peaks)); });
    rows.template fold<Sum<T>>(totals, [&](int64_t) { return elements(weights); });
  }

  template <class At>
  RAGGED_INLINE Weights<T> of_rows(At at) const {
    return {at(peaks), at(totals)};
  }
};

// The peaks and the totals of a chunk of short rows, W rows at a time.
template <class T>
class ShortWeights {
 public:
  static constexpr int64_t W = kLanes<T>, kLongest = ScalarSpan<T>::kShort;

  static bool suits(const EvenRows<T>& even, int64_t width) {
    return width == 1 && even.longest <= kLongest && is_roomy<T>(even.chunk);
  }

  RAGGED_INLINE ShortWeights(const EvenRows<T>& even, const T* x) : chunk_(even.chunk), x_(x) {
    auto terms = [=](int64_t) { return elements(x); };
    if (even.is_worthwhile()) {
      even.template fold<Peak<T>>(peaks_, terms);
    } else {
      TinyRows<T>{chunk_}.template fold<Peak<T>>(peaks_, terms);
    }
  }

  // The W rows from `first` on, one in each lane. `kept` gives their weights until the next call.
  RAGGED_INLINE Weights<T> of_rows(int64_t first) {
    Vec<T> totals[W];
    for (int64_t i = 0; i < W; ++i) {
      const Vec<T> peak = splat(peaks_[first + i]);
      const T *from = x_ + chunk_.bounds[first + i], *end = x_ + chunk_.bounds[first + i + 1];
      Vec<T> total{}, weight;
      for (T* to = kept(first, i);; from += W, to += W, total += weight) {
        store(to, weight = relative_weight(load(from), peak));
        if (end - from <= W) break;
      }
      totals[i] = total + keep_first(end - from, weight, Vec<T>{});
    }
    return {load(peaks_ + first), fold_each<Sum<T>, W>(0, [&](int64_t i) { return totals[i]; })};
  }

  // The weights of row first + i, after of_rows(first).
  RAGGED_INLINE T* kept(int64_t first, int64_t i) {
    return weights_ + (chunk_.bounds[first + i] - chunk_.bounds[first]);
  }

 private:
  const Chunk& chunk_;
  const T* x_;
  typename TinyRows<T>::PerRow peaks_;
  T weights_[W * kLongest + W];
};

}  // namespace ragged
