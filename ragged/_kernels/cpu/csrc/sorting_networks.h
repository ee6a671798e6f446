// Bitonic sorting networks on vectors of int32. No branch depends on the data.
//
// A network merges sorted runs of length 1, 2, 4 and so on. A merge first compares one run with the
// mirror image of the next. It then "settles" each half, by comparing words at distances that halve
// each time. Words in one vector are compared by shuffling its lanes, and up to kGroup vectors are
// sorted in registers. Only longer runs are merged through memory.
//
// Every comparison puts the larger word last. So the network for a power of two also sorts any
// shorter input, if the comparisons that reach past its end are left out.
#pragma once

#include <algorithm>
#include <limits>

#include "simd.h"

namespace ragged::network {

using Words = Vec<int32_t>;
constexpr int kWidth = kLanes<int32_t>;
constexpr int kGroup = 8;           // How many vectors are held in registers together.
constexpr int64_t kLongest = 4096;  // sort.h gives longer rows to a radix sort.

RAGGED_INLINE void compare(Words& low, Words& high) {
  const Words a = low, b = high;
  low = a < b ? a : b;
  high = b < a ? a : b;
}

// Compares each lane i with lane i ^ kPartner. The larger word goes to the lane whose number has
// the bit kLater set.
template <int kPartner, int kLater, int... I>
RAGGED_INLINE Words compare_lanes(Words low, std::integer_sequence<int, I...> lanes) {
  Words high = swap_lanes<kPartner>(low, lanes);
  compare(low, high);
  return shuffle<(I & kLater ? kWidth + I : I)...>(low, high);
}

// Finishes a merge, from the comparisons at kDistance down.
template <int kDistance>
RAGGED_INLINE Words settle_lanes(Words v) {
  if constexpr (kDistance == 0) {
    return v;
  } else {
    return settle_lanes<kDistance / 2>(compare_lanes<kDistance, kDistance>(v, EachLane<int32_t>{}));
  }
}

// Sorts each run of kRun lanes.
template <int kRun>
RAGGED_INLINE Words sort_lanes(Words v) {
  if constexpr (kRun == 1) {
    return v;
  } else {
    v = compare_lanes<kRun - 1, kRun / 2>(sort_lanes<kRun / 2>(v), EachLane<int32_t>{});
    return settle_lanes<kRun / 4>(v);
  }
}

// Starts a merge, which compares the first half with the mirror image of the second.
RAGGED_INLINE void compare_mirrored(Words& low, Words& high) {
  Words mirrored = swap_lanes<kWidth - 1>(high, EachLane<int32_t>{});
  compare(low, mirrored);
  high = mirrored;  // It stays mirrored, because the rest of the merge works either way round.
}

template <int kCount>
RAGGED_INLINE void settle_vectors(Words* v) {
  if constexpr (kCount == 1) {
    *v = settle_lanes<kWidth / 2>(*v);
  } else {
    for (int i = 0; i < kCount / 2; ++i) compare(v[i], v[i + kCount / 2]);
    settle_vectors<kCount / 2>(v);
    settle_vectors<kCount / 2>(v + kCount / 2);
  }
}

template <int kCount>
RAGGED_INLINE void sort_vectors(Words* v) {
  if constexpr (kCount == 1) {
    *v = sort_lanes<kWidth>(*v);
  } else {
    sort_vectors<kCount / 2>(v);
    sort_vectors<kCount / 2>(v + kCount / 2);
    for (int i = 0; i < kCount / 2; ++i) compare_mirrored(v[i], v[kCount - 1 - i]);
    settle_vectors<kCount / 2>(v);
    settle_vectors<kCount / 2>(v + kCount / 2);
  }
}

// Loads a vector, and replaces the lanes from `size` on with the highest value, which sorts last.
template <class T>
RAGGED_INLINE Vec<T> load_or_highest(const T* from, int64_t size) {
  const Vec<T> inside = first_lanes<T>(std::clamp<int64_t>(size, 0, kLanes<T>));
  return (load(from) & inside) | (splat(std::numeric_limits<T>::max()) & ~inside);
}

// Loads kCount vectors, sorts them (with kSort) or settles them (without), and stores them. If
// kCount is more than 2, `size` must fill more than half of them.
template <bool kSort, int kCount>
RAGGED_INLINE void run_group(const int32_t* from, int64_t size, int32_t* to) {
  Words v[kCount];
  for (int i = 0; i < kCount; ++i) {
    const int32_t* at = from + i * kWidth;
    const bool full = !kSort || (kCount > 2 && 2 * i < kCount);
    v[i] = full ? load(at) : load_or_highest(at, size - i * kWidth);
  }
  kSort ? sort_vectors<kCount>(v) : settle_vectors<kCount>(v);
  for (int i = 0; i < kCount; ++i) store(to + i * kWidth, v[i]);
}

template <bool kSort>
RAGGED_INLINE void run_groups(const int32_t* from, int64_t size, int32_t* to) {
  for (; size > 4 * kWidth; size -= kGroup * kWidth) {
    run_group<kSort, kGroup>(from, size, to);
    from += kGroup * kWidth, to += kGroup * kWidth;
  }
  if (size > 2 * kWidth) return run_group<kSort, 4>(from, size, to);
  if (size > kWidth) return run_group<kSort, 2>(from, size, to);
  if (size > 0) run_group<kSort, 1>(from, size, to);
}

// `sort` reads and overwrites up to kSlack words past `size`. `from` and `to` may be the same
// array.
constexpr int64_t kSlack = kGroup * kWidth;

__attribute__((noinline)) inline void sort(const int32_t* from, int64_t size, int32_t* to) {
  run_groups<true>(from, size, to);
  const int64_t count = (size + kWidth - 1) / kWidth;
  auto update = [to](int64_t i, int64_t j, auto comparison) {
    Words low = load(to + i * kWidth), high = load(to + j * kWidth);
    comparison(low, high);
    store(to + i * kWidth, low), store(to + j * kWidth, high);
  };
  for (int64_t half = kGroup; half < count; half *= 2) {
    for (int64_t middle = half; middle < count; middle += 2 * half) {
      for (int64_t j = middle; j < std::min(middle + half, count); ++j) {
        update(2 * middle - 1 - j, j, [](Words& a, Words& b) { compare_mirrored(a, b); });
      }
    }
    for (int64_t distance = half / 2; distance >= kGroup; distance /= 2) {
      for (int64_t start = distance; start < count; start += 2 * distance) {
        for (int64_t j = start; j < std::min(start + distance, count); ++j) {
          update(j - distance, j, [](Words& a, Words& b) { compare(a, b); });
        }
      }
    }
    run_groups<false>(to, size, to);
  }
}

}  // namespace ragged::network
