// How the threads of one block fold and scan a tile together.
//
// A tile has up to 32 columns, one per feature, and `shift` is the base-2 logarithm of their
// number. Each thread holds `kItems` items of one column in registers, in one of two arrangements:
//
//   stripes  Neighbouring threads hold neighbouring scalars. Loads and stores are then coalesced.
//   runs     A thread holds consecutive items of its column, so it can scan them alone.
//
// Items change from one to the other by being "staged" in shared memory.
//
// A scan has three levels. Each thread scans its run, shuffles join the runs of a warp, and shared
// memory joins the warps. The order of the operations is fixed, so every call gives the same bits,
// and an operation need not be commutative.
//
// Every thread of the block must call these functions. Each has one barrier before it writes to
// shared memory and another before it reads, so they may be called in any order.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

#define RAGGED_DEVICE __device__ __forceinline__

namespace ragged {

constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
// Items per thread. The number is odd, so that the runs of a warp start in different banks of
// shared memory.
constexpr int kItems = 15;

template <class T>
struct Items {
  T at[kItems];
  RAGGED_DEVICE T& operator[](int j) { return at[j]; }
  RAGGED_DEVICE const T& operator[](int j) const { return at[j]; }
};

// The items `make(0)`, `make(1)` and so on. Unrolling keeps them in registers.
template <class Make>
RAGGED_DEVICE auto each_item(Make make) {
  Items<decltype(make(0))> items;
#pragma unroll
  for (int j = 0; j < kItems; ++j) items[j] = make(j);
  return items;
}

template <class To, class From>
RAGGED_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
struct Words {
  static constexpr int kCount = sizeof(T) / 4;
  uint32_t at[kCount];
};

// The fold of some consecutive items. If a row starts among them, `restarts` is not 0, and `value`
// covers only the items from the last such start on. row_totals.cuh also uses `restarts` to say
// which row that is.
template <class T>
struct Stretch {
  T value;
  int restarts;
};

template <class Op, class T = typename Op::Value>
RAGGED_DEVICE Stretch<T> join(Stretch<T> earlier, Stretch<T> later) {
  if (later.restarts) return later;
  return {Op::combine(earlier.value, later.value), earlier.restarts};
}

// The `value` that another lane of this warp holds.
template <class T>
RAGGED_DEVICE T from_lane(T value, int lane) {
  auto words = bit_cast<Words<T>>(value);
#pragma unroll
  for (uint32_t& word : words.at) word = __shfl_sync(0xffffffffu, word, lane & (kLanes - 1));
  return bit_cast<T>(words);
}

namespace {

// One value of up to three words for each warp and column. The column is the last axis, so that
// neighbouring columns use different banks.
__shared__ uint32_t warp_words[3][kWarps][kLanes];
// A tile's items, with the columns of each position side by side.
__shared__ uint32_t staged[kItems * kThreads];

RAGGED_DEVICE int own_lane() { return threadIdx.x % kLanes; }
RAGGED_DEVICE int own_warp() { return threadIdx.x / kLanes; }
RAGGED_DEVICE int own_column(int shift) { return threadIdx.x & ((1 << shift) - 1); }

// Puts one `value` per warp and column in shared memory, from the threads for which `posts` is
// true. Any thread can then read it with `posted_by`.
template <class T>
RAGGED_DEVICE void post_warp_value(T value, bool posts, int shift) {
  const auto words = bit_cast<Words<T>>(value);
  __syncthreads();
#pragma unroll
  for (int k = 0; k < words.kCount; ++k) {
    if (posts) warp_words[k][own_warp()][own_column(shift)] = words.at[k];
  }
  __syncthreads();  // Every warp has posted.
}

template <class T>
RAGGED_DEVICE T posted_by(int warp, int shift) {
  Words<T> words;
#pragma unroll
  for (int k = 0; k < words.kCount; ++k) words.at[k] = warp_words[k][warp][own_column(shift)];
  return bit_cast<T>(words);
}

// Folds the values of all the threads in this thread's column.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE T fold_block(T value, int shift) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    if (distance >> shift) value = Op::combine(value, from_lane(value, own_lane() + distance));
  }
  post_warp_value(value, own_lane() < 1 << shift, shift);
  value = posted_by<T>(0, shift);
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) value = Op::combine(value, posted_by<T>(warp, shift));
  return value;
}

// An exclusive scan: joins the stretches of all the threads before this one in its column.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE Stretch<T> scan_block(Stretch<T> own, int shift) {
  const int columns = 1 << shift;
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    if (distance < columns) continue;
    const Stretch<T> other = from_lane(own, own_lane() - distance);
    if (own_lane() >= distance) own = join<Op>(other, own);
  }
  const Stretch<T> in_warp = from_lane(own, own_lane() - columns);
  post_warp_value(own, own_lane() >= kLanes - columns, shift);
  Stretch<T> warps{Op::identity(), false};
#pragma unroll 1
  for (int warp = 0; warp < own_warp(); ++warp) {
    warps = join<Op>(warps, posted_by<Stretch<T>>(warp, shift));
  }
  return own_lane() >= columns ? join<Op>(warps, in_warp) : warps;
}

// Scans this thread's run in place. The scan restarts at each item whose bit is set in `starts`.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE void scan_alone(Items<T>& items, uint32_t starts) {
#pragma unroll
  for (int j = 1; j < kItems; ++j) {
    if (!(starts >> j & 1)) items[j] = Op::combine(items[j - 1], items[j]);
  }
}

// Whether a row starts at item j of the run, or at an earlier item.
RAGGED_DEVICE bool starts_by(uint32_t starts, int j) { return starts & ((2u << j) - 1); }

// Scans the runs of the whole block in place. `carry` is the fold of the first row's items in
// earlier tiles. Returns the scan's result for the item just before this thread's run.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE T scan_runs(Items<T>& items, uint32_t starts, int shift, T carry = Op::identity()) {
  scan_alone<Op>(items, starts);
  const Stretch<T> own{items[kItems - 1], starts_by(starts, kItems - 1)};
  // The carry may be far larger than the items. It is added last, so that a long sum is rounded at
  // that size only a few times.
  const T before = join<Op>({carry, true}, scan_block<Op>(own, shift)).value;
#pragma unroll
  for (int j = 0; j < kItems; ++j) {
    if (!starts_by(starts, j)) items[j] = Op::combine(before, items[j]);
  }
  return before;
}

// Where this thread's item j lies in `staged`, for stripes and for runs.
RAGGED_DEVICE int in_stripes(int j) { return j * kThreads + threadIdx.x; }
RAGGED_DEVICE int in_runs(int j, int shift) {
  return (((threadIdx.x >> shift) * kItems + j) << shift) + own_column(shift);
}

template <class T, class Place>
RAGGED_DEVICE void stage(const Items<T>& items, Place place) {
  __syncthreads();
#pragma unroll
  for (int j = 0; j < kItems; ++j) staged[place(j)] = bit_cast<uint32_t>(items[j]);
  __syncthreads();  // The staged items are complete.
}

template <class T>
RAGGED_DEVICE void stage_runs(const Items<T>& runs, int shift) {
  stage(runs, [=](int j) { return in_runs(j, shift); });
}

template <class T>
RAGGED_DEVICE Items<T> staged_runs(int shift) {
  return each_item([=](int j) { return bit_cast<T>(staged[in_runs(j, shift)]); });
}

template <class T>
RAGGED_DEVICE Items<T> to_runs(const Items<T>& stripes, int shift) {
  stage(stripes, [](int j) { return in_stripes(j); });
  return staged_runs<T>(shift);
}

template <class T>
RAGGED_DEVICE Items<T> to_stripes(const Items<T>& runs, int shift) {
  stage_runs(runs, shift);
  return each_item([](int j) { return bit_cast<T>(staged[in_stripes(j)]); });
}

}  // namespace
}  // namespace ragged
