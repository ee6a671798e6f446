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

// A stretch of neighbours, folded from the last row start in it, if it has one.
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

// The stretch of each warp and column. With words first, neighbouring columns use different banks.
__shared__ uint32_t warp_words[3][kWarps][kLanes];
// A tile's items, with the columns of each position side by side.
__shared__ uint32_t staged[kItems * kThreads];

// Joins the stretches of a block's threads, from the last to the first if `kBack`.
template <class Op, bool kBack = false>
class BlockScan {
  using Part = Stretch<typename Op::Value>;

 public:
  RAGGED_DEVICE BlockScan(Part own, int shift) : columns_(1 << shift) {
    for (int distance = columns_; distance < kLanes; distance *= 2) {
      const Part other = from_earlier(own, distance);
      if (lane() >= distance) own = join<Op>(other, own);
    }
    through_own_ = own;
    __syncthreads();
    if (lane() >= kLanes - columns_) {
      const auto words = bit_cast<Words<Part>>(own);
#pragma unroll
      for (int k = 0; k < words.kCount; ++k) warp_words[k][warp()][column()] = words.at[k];
    }
    __syncthreads();  // The warps' stretches are complete.
  }

  // Everything before this thread's own stretch.
  RAGGED_DEVICE Part before() const {
    const Part in_warp = from_earlier(through_own_, columns_), warps = first_warps(warp());
    return lane() >= columns_ ? join<Op>(warps, in_warp) : warps;
  }

  RAGGED_DEVICE Part total() const { return first_warps(kWarps); }

 private:
  static RAGGED_DEVICE int rank() { return kBack ? kThreads - 1 - threadIdx.x : threadIdx.x; }
  static RAGGED_DEVICE int lane() { return rank() % kLanes; }
  static RAGGED_DEVICE int warp() { return rank() / kLanes; }
  RAGGED_DEVICE int column() const { return threadIdx.x & (columns_ - 1); }

  static RAGGED_DEVICE Part from_earlier(Part part, int distance) {
    return from_lane(part, int(threadIdx.x) + (kBack ? distance : -distance));
  }

  RAGGED_DEVICE Part first_warps(int count) const {
    Part part{Op::identity(), false};
#pragma unroll 1
    for (int w = 0; w < count; ++w) {
      Words<Part> words;
#pragma unroll
      for (int k = 0; k < words.kCount; ++k) words.at[k] = warp_words[k][w][column()];
      part = join<Op>(part, bit_cast<Part>(words));
    }
    return part;
  }

  int columns_;
  Part through_own_;
};

// Turns each run into running results, which start afresh at each item whose bit is set in
// `starts`. `carry` comes before the block. Returns the running result just before this run.
template <class Op, bool kBack = false, class T = typename Op::Value>
RAGGED_DEVICE T scan_runs(Items<T>& items, uint32_t starts, int shift, T carry = Op::identity()) {
  constexpr int kFirst = kBack ? kItems - 1 : 0, kStep = kBack ? -1 : 1;
#pragma unroll
  for (int n = 1; n < kItems; ++n) {
    const int j = kFirst + n * kStep;
    if (!(starts >> j & 1)) items[j] = Op::combine(items[j - kStep], items[j]);
  }
  const bool restarts = starts & ((1u << kItems) - 1);
  const BlockScan<Op, kBack> block({items[kItems - 1 - kFirst], restarts}, shift);
  // The large part is added last, and once, so that a long sum is rounded few times.
  const T before = join<Op>({carry, true}, block.before()).value;
#pragma unroll
  for (int j = 0; j < kItems; ++j) {
    const uint32_t so_far = kBack ? (1u << kItems) - (1u << j) : (2u << j) - 1;
    if (!(starts & so_far)) items[j] = Op::combine(before, items[j]);
  }
  return before;
}

// The two ways to deal a tile to the threads give each item these places in `staged`. Memory is
// read and written in stripes, where neighbouring threads hold neighbouring scalars.
RAGGED_DEVICE int in_stripes(int j) { return j * kThreads + threadIdx.x; }
RAGGED_DEVICE int in_runs(int j, int shift) {
  return (((threadIdx.x >> shift) * kItems + j) << shift) + (threadIdx.x & ((1 << shift) - 1));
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
