// Completes the rows that cross from one tile into another.
//
// Blocks cannot wait for each other within a launch. So each tile first saves its "edges": the fold
// of its head and the fold of its tail, which tile.cuh defines. Two small launches then scan the
// tails. Each of their blocks takes a "group" of kThreads tails. fold_groups folds each group, and
// scan_groups scans each group, starting from the groups before it. Afterwards the scratch holds:
//
//   tails  each tile's "carry": the fold of its first row's elements in earlier tiles;
//   heads  in the tile where a crossing row ends, the fold of that whole row.
//
// Both are laid out as [member, feature, tile].
#pragma once

#include "tile.cuh"

namespace ragged {
namespace {

// One thread's access to the saved edges of its member and feature.
template <class Op>
class Edges {
  using T = typename Op::Value;
  static_assert(sizeof(T) <= kValueBytes);

 public:
  RAGGED_DEVICE explicit Edges(const Tile& tile)
      : tile_(tile),
        line_((int64_t(tile.member) * tile.plan.width + tile.feature) * tile.plan.tiles) {}

  RAGGED_DEVICE void save(T head, T tail) const {
    if (tile_.run != 0 || !tile_.writes) return;
    heads()[tile_.index] = head;
    tails()[tile_.index] = {tail, tile_.next.start >= tile_.first.slot};
  }

  RAGGED_DEVICE T carry() const {
    return tile_.first.splits_row() ? tails()[tile_.index].value : Op::identity();
  }

  // The fold of the whole row that this cut splits, or the identity if it splits none.
  RAGGED_DEVICE T total(Cut cut) const {
    if (!cut.splits_row()) return Op::identity();
    const uint32_t last = (uint32_t(cut.end) + cut.row) / tile_.plan.steps;
    return heads()[min(last, tile_.plan.tiles - 1)];
  }

 private:
  RAGGED_DEVICE T* heads() const { return static_cast<T*>(tile_.plan.heads) + line_; }
  RAGGED_DEVICE Stretch<T>* tails() const {
    return static_cast<Stretch<T>*>(tile_.plan.tails) + line_;
  }

  const Tile& tile_;
  int64_t line_;
};

// `join` as an operation, so that fold_block can fold stretches.
template <class Op>
struct Join {
  using Value = Stretch<typename Op::Value>;
  static RAGGED_DEVICE Value combine(Value a, Value b) { return join<Op>(a, b); }
};

template <class Op, class T = typename Op::Value>
RAGGED_DEVICE Stretch<T> stretch_at(const void* stretches, int64_t index, int64_t count) {
  if (index < count) return static_cast<const Stretch<T>*>(stretches)[index];
  return {Op::identity(), false};
}

template <class Op, class T = typename Op::Value>
__global__ void __launch_bounds__(kThreads) fold_groups(Plan plan, int64_t count) {
  const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  const Stretch<T> group = fold_block<Join<Op>>(stretch_at<Op>(plan.tails, index, count), 0);
  if (threadIdx.x == 0) static_cast<Stretch<T>*>(plan.groups)[blockIdx.x] = group;
}

// Joins the groups before this block's. It starts at the group in which this block's first row
// starts.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE Stretch<T> earlier_groups(const Plan& plan) {
  const int64_t index = int64_t(blockIdx.x) * kThreads;
  const uint32_t tile = uint32_t(index % plan.tiles);
  const Cut cut = plan.cuts_of(uint32_t(index / plan.tiles / plan.width))[tile];
  const uint32_t first_tile = min((uint32_t(cut.start) + cut.row) / plan.steps, tile);
  Stretch<T> found{Op::identity(), true};
  for (int64_t at = (index - tile + first_tile) / kThreads; at < blockIdx.x; at += kThreads) {
    const Stretch<T> own = stretch_at<Op>(plan.groups, at + threadIdx.x, blockIdx.x);
    found = join<Op>(found, fold_block<Join<Op>>(own, 0));
  }
  return found;
}

template <class Op, class T = typename Op::Value>
__global__ void __launch_bounds__(kThreads) scan_groups(Plan plan, int64_t count, Array totals) {
  const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  const Stretch<T> own = stretch_at<Op>(plan.tails, index, count);
  const Stretch<T> earlier = earlier_groups<Op>(plan);
  const T carry = join<Op>(earlier, scan_block<Op>(own, 0)).value;
  if (index >= count) return;
  static_cast<Stretch<T>*>(plan.tails)[index].value = carry;

  const int64_t line = index / plan.tiles;
  const uint32_t member = uint32_t(line / plan.width);
  const Cut* cuts = plan.cuts_of(member) + index % plan.tiles;
  if (!cuts[0].splits_row() || cuts[1].row <= cuts[0].row) return;
  T& head = static_cast<T*>(plan.heads)[index];
  head = Op::combine(carry, head);
  if (totals.data)
    totals.of<T>(member)[int64_t(cuts[0].row) * plan.width + line % plan.width] = head;
}

// Scans the edges that an earlier launch saved. If `totals` is given, it also writes the fold of
// each crossing row there.
template <class Op>
void join_edges(const Call& call, const Plan& plan, Array totals = {}) {
  if (plan.tiles == 1) return;
  const int64_t count = int64_t(plan.members) * plan.width * plan.tiles;
  const int64_t groups = ceil_div(count, kThreads);
  // Nothing comes after the last group, so its fold is not needed.
  launch(call, fold_groups<Op>, groups ? groups - 1 : 0, plan, count);
  launch(call, scan_groups<Op>, groups, plan, count, totals);
}

// Folds the tile's first `count` positions. `items` must be arranged as runs.
template <class Op, class T = typename Op::Value>
RAGGED_DEVICE T fold_runs(const Tile& tile, const Items<T>& items, int count) {
  const int own = count - tile.run * kItems;
  T value = own > 0 ? items[0] : Op::identity();
#pragma unroll
  for (int j = 1; j < kItems; ++j) {
    if (j < own) value = Op::combine(value, items[j]);
  }
  return fold_block<Op>(value, tile.plan.shift);
}

// Saves each tile's edges. source.fold(tile, from, to) must fold the elements at those positions.
template <bool kNarrow, class Op, bool kWithHeads, class Source>
__global__ void __launch_bounds__(kThreads) fold_edges(Plan general, Source source) {
  const Plan plan = general.specialised<kNarrow, /*kMayReverse=*/!kWithHeads>();
  // It goes from the last tile to the first, so that the next pass starts on what is still cached.
  const Tile tile(plan, gridDim.x - 1 - blockIdx.x);
  auto head = Op::identity(), tail = Op::identity();
  if (tile.tail_start < tile.real) tail = source.fold(tile, tile.tail_start, tile.real);
  if (kWithHeads && tile.ends > 0 && tile.head_end > 0) head = source.fold(tile, 0, tile.head_end);
  Edges<Op>(tile).save(head, tail);
}

// The first pass of a kernel that cannot write a tile until it knows the tile's carry, or with
// `kWithHeads` the folds of its crossing rows. This pass reads only the rows that cross.
template <class Op, bool kWithHeads, class Source>
void fold_crossing_rows(const Call& call, const Plan& plan, Source source) {
  if (plan.tiles == 1) return;
  launch_tiles(call, fold_edges<kHasNarrow<Op>, Op, kWithHeads, Source>,
               fold_edges<false, Op, kWithHeads, Source>, plan, source);
  join_edges<Op>(call, plan);
}

}  // namespace
}  // namespace ragged
