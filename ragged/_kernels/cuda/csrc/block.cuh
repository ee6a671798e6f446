// How the threads of one block scan together.
//
// A block holds up to 32 columns side by side, one for each feature, and `shift` is the logarithm
// of their number. A thread holds a run of `kItems` neighbours in one column. It scans its run
// alone, shuffles join the runs of a warp, and shared memory joins the warps. The order of the
// operations is fixed, so results repeat exactly, and an operation need not commute.
//
// Every thread of the block must call these functions. Each has a barrier before it writes to
// shared memory and another before it reads, so they may follow one another in any order.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

#define RAGGED_DEVICE __device__ __forceinline__

namespace ragged {

constexpr int kLanes = 32, kWarps = 8, kThreads = kLanes * kWarps;
// It is odd, so that the runs of a warp start in different banks of shared memory.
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

// A stretch of neighbours, folded from the last row start in it. If it has one, `restarts` is not
// 0, and may say which it is.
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

template <class T>
RAGGED_DEVICE T from_lane(T value, int lane) {
  auto words = bit_cast<Words<T>>(value);
#pragma unroll
  for (uint32_t& word : words.at) word = __shfl_sync(0xffffffffu, word, lane & (kLanes - 1));
  return bit_cast<T>(words);
}

namespace {

// A value for each warp and column. With words first, neighbouring columns use different banks.
__shared__ uint32_t warp_words[3][kWarps][kLanes];
// A tile's items, with the columns of each position side by side.
__shared__ uint32_t staged[kItems * kThreads];

RAGGED_DEVICE int own_lane() { return threadIdx.x % kLanes; }
RAGGED_DEVICE int own_warp() { return threadIdx.x / kLanes; }
RAGGED_DEVICE int own_column(int shift) { return threadIdx.x & ((1 << shift) - 1); }

// Shows every warp the `value` of the threads that `posts`, one for each warp and column.
template <class T>
RAGGED_DEVICE void post_warp_value(T value, bool posts, int shift) {
  const auto words = bit_cast<Words<T>>(value);
  __syncthreads();
#pragma unroll
  for (int k = 0; k < words.kCount; ++k) {
    if (posts) warp_words[k][own_warp()][own_column(shift)] = words.at[k];
  }
  __syncthreads();  // Every warp has spoken.
}

template <class T>
RAGGED_DEVICE T posted_by(int warp, int shift) {
  Words<T> words;
#pragma unroll
  for (int k = 0; k < words.kCount; ++k) words.at[k] = warp_words[k][warp][own_column(shift)];
  return bit_cast<T>(words);
}

// The fold of the values of all threads in this one's column.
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

// The join of the stretches of the threads before this one in its column.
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

// Turns a run into running results, which start afresh at each item whose bit is set in `starts`.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE void scan_alone(Items<T>& items, uint32_t starts) {
#pragma unroll
  for (int j = 1; j < kItems; ++j) {
    if (!(starts >> j & 1)) items[j] = Op::combine(items[j - 1], items[j]);
  }
}

RAGGED_DEVICE bool starts_by(uint32_t starts, int j) { return starts & ((2u << j) - 1); }

// The same along the whole block, before which comes `carry`. Returns the result before this run.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE T scan_runs(Items<T>& items, uint32_t starts, int shift, T carry = Op::identity()) {
  scan_alone<Op>(items, starts);
  const Stretch<T> own{items[kItems - 1], starts_by(starts, kItems - 1)};
  // The large part is added last, and once, so that a long sum is rounded few times.
  const T before = join<Op>({carry, true}, scan_block<Op>(own, shift)).value;
#pragma unroll
  for (int j = 0; j < kItems; ++j) {
    if (!starts_by(starts, j)) items[j] = Op::combine(before, items[j]);
  }
  return before;
}

// The two ways to deal a tile to the threads give each item these places in `staged`. Memory is
// read and written in stripes, where neighbouring threads hold neighbouring scalars.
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
