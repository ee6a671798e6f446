// The inner loops of gather_sum and gather_dot. gather_sum.cc says what they compute.
#pragma once

#include <algorithm>

#include "half_precision.h"
#include "ops.h"
#include "scatter.h"

namespace ragged::gather {

// One member's operands. The table must have at least one entry. It stores scalars of type S, which
// are read as T.
template <class T, class S>
struct Lookup {
  const int32_t* indices;
  const T* weights;  // Null if every weight is 1.
  const S* table;
  int64_t capacity, entries, width;

  // An index that is out of range reads the last entry.
  RAGGED_INLINE int64_t index(int64_t slot) const {
    return std::min<uint32_t>(indices[slot], entries - 1);
  }
  RAGGED_INLINE T weight(int64_t slot) const { return weights ? weights[slot] : T(1); }
  RAGGED_INLINE T scalar(int64_t slot) const { return read_one<T>(table[index(slot)]); }
  RAGGED_INLINE Vec<T> scalars(int64_t slot) const {
    return read_each<T>([&](int i) { return table[index(slot + i)]; }, EachLane<T>{});
  }
  RAGGED_INLINE const S* entry(int64_t slot) const { return table + index(slot) * width; }
  RAGGED_INLINE const S* entry_ahead(int64_t slot) const {
    return entry(std::min(slot + kAhead, capacity - 1));
  }
};

// The sums of rows, for a table of scalars. It looks up the terms of kWindow slots at a time,
// whatever rows they are in, and then sums each row from that window. So many loads wait for memory
// at once. A loop of lookups per row would stall at the mispredicted end of each short row.
template <class T, class S>
class ScalarSums {
 public:
  ScalarSums(const Lookup<T, S>& lookup, int64_t end_slot) : lookup_(lookup), end_slot_(end_slot) {}

  // The sum of one row. The rows must come in order. One of more than kLeaf slots is summed in
  // halves, so that rounding errors stay small.
  RAGGED_INLINE T operator()(int64_t slot, int64_t size) {
    if (size > kLeaf) return halves(slot, size);
    if (slot + size > window_end_) fill(slot);
    const T* terms = window_ + (slot - window_start_);
    Vec<T> sum{};
    for (; size > kLanes<T>; size -= kLanes<T>, terms += kLanes<T>) sum += load(terms);
    return add_lanes<T>(sum + keep_first(size, load(terms), Vec<T>{}));
  }

 private:
  static constexpr int64_t kLeaf = 32 * kLanes<T>, kWindow = 2048;

  __attribute__((noinline)) T halves(int64_t slot, int64_t size) {
    const T first = (*this)(slot, size / 2);
    return first + (*this)(slot + size / 2, size - size / 2);
  }

  __attribute__((noinline)) void fill(int64_t slot) {
    const Lookup<T, S> lookup = lookup_;
    const int64_t size = std::min(kWindow, end_slot_ - slot);
    window_start_ = slot, window_end_ = slot + size;
    int64_t i = 0;
    for (; i + kLanes<T> <= size; i += kLanes<T>) {
      // The indices and the weights are read only once. This kind of prefetch says so, which leaves
      // the cache to the table.
      const int64_t ahead = std::min(slot + i + 256, lookup.capacity - 1);
      __builtin_prefetch(lookup.indices + ahead, 0, 0);
      Vec<T> terms = lookup.scalars(slot + i);
      if (lookup.weights) {
        __builtin_prefetch(lookup.weights + ahead, 0, 0);
        terms *= load(lookup.weights + slot + i);
      }
      store(window_ + i, terms);
    }
    for (; i < size; ++i) window_[i] = lookup.scalar(slot + i) * lookup.weight(slot + i);
    store(window_ + size, Vec<T>{});
  }

  Lookup<T, S> lookup_;
  int64_t end_slot_, window_start_ = 0, window_end_ = -1;
  T window_[kWindow + kLanes<T>];
};

// One row's sums for kCount vectors of features, which stay in registers. With kCount = 0 it sums
// the last few features, which do not fill a vector.
template <int kCount, class T, class S>
struct FeatureSums {
  static constexpr int kVectors = std::max(kCount, 1);
  static constexpr int64_t kLeaf = 64;
  Vec<T> sums[kVectors];

  static RAGGED_INLINE FeatureSums of(const Lookup<T, S>& lookup, int64_t feature, int64_t slot,
                                      int64_t size) {
    if (size > kLeaf) return of_halves(lookup, feature, slot, size);
    FeatureSums out{};
    for (int64_t i = slot; i < slot + size; ++i) {
      prefetch(lookup.entry_ahead(i) + feature, kVectors * kLanes<T>);
      const S* from = lookup.entry(i) + feature;
      const Vec<T> weight = splat(lookup.weight(i));
#pragma GCC unroll 8
      for (int k = 0; k < kVectors; ++k, from += kLanes<T>) {
        out.sums[k] += weight * (kCount ? read<T>(from) : read<T>(from, lookup.width - feature));
      }
    }
    return out;
  }

  __attribute__((noinline)) static FeatureSums of_halves(const Lookup<T, S>& lookup,
                                                         int64_t feature, int64_t slot,
                                                         int64_t size) {
    // With a multiple of kLeaf, most loops have the same length, so the CPU predicts their ends.
    const int64_t half = (size / 2 + kLeaf - 1) / kLeaf * kLeaf;
    FeatureSums out = of(lookup, feature, slot, half);
    const FeatureSums rest = of(lookup, feature, slot + half, size - half);
#pragma GCC unroll 8
    for (int k = 0; k < kVectors; ++k) out.sums[k] += rest.sums[k];
    return out;
  }
};

// Sums one row's features from `feature` on: 8 vectors at a time, and then 4, 2, 1 and the rest.
template <int kCount = 8, class T, class S>
RAGGED_INLINE void sum_features(const Lookup<T, S>& lookup, int64_t slot, int64_t size, T* out,
                                int64_t feature = 0) {
  if constexpr (kCount > 0) {
    for (; feature + kCount * kLanes<T> <= lookup.width; feature += kCount * kLanes<T>) {
      const auto block = FeatureSums<kCount, T, S>::of(lookup, feature, slot, size);
      for (int k = 0; k < kCount; ++k) store(out + feature + k * kLanes<T>, block.sums[k]);
    }
    if (feature < lookup.width) sum_features<kCount / 2>(lookup, slot, size, out, feature);
  } else {
    const auto rest = FeatureSums<0, T, S>::of(lookup, feature, slot, size);
    store(out + feature, rest.sums[0], lookup.width - feature);
  }
}

template <class T, class S>
RAGGED_INLINE T dot(const S* a, const T* b, int64_t size) {
  constexpr int n = kLanes<T>;
  Vec<T> even{}, odd{};
  for (; size >= 2 * n; size -= 2 * n, a += 2 * n, b += 2 * n) {
    even += read<T>(a) * load(b), odd += read<T>(a + n) * load(b + n);
  }
  if (size >= n) even += read<T>(a) * load(b), size -= n, a += n, b += n;
  if (size > 0) odd += read<T>(a, size) * load(b, size);
  return add_lanes<T>(even + odd);
}

}  // namespace ragged::gather
