// What logsumexp and softmax learn about a row: its peak, and the sum of exp(x - peak).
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
  // A row of -inf has no weight at all.
  RAGGED_INLINE V scale() const { return (peak == kLowest<T> ? V{} : splat(T(1))) / total; }
  RAGGED_INLINE V log_scale() const {
    return (peak == kLowest<T> ? peak : V{}) - log_at_least_one(total);
  }
};

// The same for each of a batch of tiny rows, with one exp for a whole vector of elements.
template <class T>
struct TinyWeights {
  typename TinyRows<T>::PerRow peaks, totals;
  typename TinyRows<T>::Slots slot_peaks, weights;

  RAGGED_INLINE TinyWeights(TinyRows<T> rows, const T* x) {
    rows.template fold<Peak<T>>(peaks, [=](int64_t) { return elements(x); });
    // A walk reads up to a vector past the end. Stale bytes there could be slow subnormals.
    for (T* slots : {slot_peaks, weights}) store(slots + rows.batch.slots(), Vec<T>{});
    rows.spread(peaks, slot_peaks);
    rows.write_slots(weights, [&](auto at) { return relative_weight(at(x), at(slot_peaks)); });
    rows.template fold<Sum<T>>(totals, [&](int64_t) { return elements(weights); });
  }

  template <class At>
  RAGGED_INLINE Weights<T> of_rows(At at) const {
    return {at(peaks), at(totals)};
  }
};

}  // namespace ragged
