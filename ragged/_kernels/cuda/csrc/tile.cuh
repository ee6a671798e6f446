// One block's tile: the slots and the row ends between two cuts, for one slice of the features.
//
// A "position" counts slots from the start of the tile. A tile has these parts, any of which may be
// empty:
//
//   1. the head, which continues a row from an earlier tile;
//   2. whole rows;
//   3. either the tail, which is a row that continues in a later tile, or padding.
//
// In the middle of a very long row, the head and the tail are both the whole tile.
//
// Offsets that are not sorted can make tiles overlap or leave gaps, but never reach out of bounds.
#pragma once

#include "ops.cuh"
#include "plan.cuh"

namespace ragged {
namespace {

// For each run, a bit for each item that starts a row.
__shared__ uint32_t start_bits[kThreads];

struct Tile {
  const Plan& plan;
  // These are the same in all threads, so a branch that depends on them may contain a barrier.
  const uint32_t member, index;
  const Rows rows;
  const Cut first, next;  // The cuts before and after the tile.
  const int slots, real;  // `real` counts the slots that are not padding.
  const int ends;         // How many rows end here.
  const int head_end, tail_start;
  // These differ between threads. A thread whose column lies beyond the width reads the last
  // feature again, and writes nothing.
  const int run, column;
  const bool writes;
  const int feature;

  RAGGED_DEVICE Tile(const Plan& plan, uint32_t block)
      : Tile(plan, block / plan.slices, block % plan.slices) {}

  RAGGED_DEVICE int position(int slot) const { return clamp(slot - first.slot, 0, real); }
  RAGGED_DEVICE int runs() const { return kThreads >> plan.shift; }

  // Gives read(slot) for the positions [from, to), as stripes. The range must not be empty. Its
  // last position is repeated to fill the tile, because a branch would keep the loads from
  // overlapping.
  template <class Read>
  RAGGED_DEVICE auto fetch(int from, int to, Read read) const {
    const int origin = slot_at(from), direction = plan.reverse ? -1 : 1, last = to - from - 1;
    return each_item([&](int j) { return read(origin + direction * min(j * runs() + run, last)); });
  }

  // Loads the positions [from, to) of one member's [capacity, width] array, as stripes of T. The
  // caller must ignore the items past `to`.
  template <class T, class Stored>
  RAGGED_DEVICE Items<T> load(const Stored* x, int from, int to) const {
    if (is_flat()) {
      const Stored* own = x + (int64_t(first.slot) + from + run);
      const int left = to - from - run;
      return each_item([&](int j) { return j * kThreads < left ? T(own[j * kThreads]) : T(0); });
    }
    return fetch(from, to, [&](int slot) { return T(x[cell(slot)]); });
  }

  template <class T>
  RAGGED_DEVICE Items<T> load(const Array& x, int from, int to) const {
    return x.with_part<T>(member, [&](const auto* part) { return load<T>(part, from, to); });
  }

  // Writes the stripes to the elements, and `fill` to the padding.
  template <class T, class Stored>
  RAGGED_DEVICE void store(const Items<T>& stripes, Stored* out, T fill = 0) const {
    if (!writes) return;
    if (is_flat()) {
      Stored* own = out + (int64_t(first.slot) + run);
#pragma unroll
      for (int j = 0; j < kItems; ++j) {
        if (j * kThreads < real - run) own[j * kThreads] = Stored(stripes[j]);
      }
    } else {
#pragma unroll
      for (int j = 0; j < kItems; ++j) {
        const int at = j * runs() + run;
        if (at < real) out[cell(slot_at(at))] = Stored(stripes[j]);
      }
    }
#pragma unroll 1
    for (int at = real + run; at < slots; at += runs()) out[cell(first.slot + at)] = Stored(fill);
  }

  template <class T>
  RAGGED_DEVICE void store_runs(const Items<T>& items, const Array& out) const {
    const Items<T> stripes = to_stripes(items, plan.shift);
    out.with_part<T>(member, [&](auto* part) { store(stripes, part); });
  }

  // The index of this thread's feature in an array of shape [slots, width] or [rows, width].
  RAGGED_DEVICE int64_t cell(int entry) const { return int64_t(entry) * plan.width + feature; }

  // The staged item at a position, in this thread's column.
  RAGGED_DEVICE uint32_t& staged_at(int at) const { return staged[(at << plan.shift) + column]; }

  // Bit j says whether item j of this thread's run starts a row. Bit kItems says so for the item
  // after the run. Call it at most once per kernel, and after the kernel's loads, so that they
  // overlap with its loads of the offsets.
  RAGGED_DEVICE uint32_t row_starts() const {
    start_bits[threadIdx.x] = threadIdx.x == 0 && head_end == 0;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < ends; i += kThreads) {
      const int from = start_of(first.row + i), to = start_of(first.row + i + 1);
      const uint32_t at = to;
      if (from < to && to < plan.positions) atomicOr(&start_bits[at / kItems], 1u << at % kItems);
    }
    __syncthreads();
    return start_bits[run] | (run + 1 < runs() ? start_bits[run + 1] & 1 : 1) << kItems;
  }

  // Divides the tile's first `count` rows among the threads of each column. Calls visit(row, from,
  // to), where [from, to) are the row's positions in the tile.
  template <class Visit>
  RAGGED_DEVICE void for_each_row(int count, Visit visit) const {
#pragma unroll 2
    for (int i = run; i < count; i += runs()) {
      const int row = first.row + i;
      // A tile of empty rows need not read their offsets.
      real > 0 ? visit(row, start_of(row), start_of(row + 1)) : visit(row, 0, 0);
    }
  }

 private:
  RAGGED_DEVICE Tile(const Plan& plan, uint32_t tile, uint32_t slice)
      : plan(plan),
        member(tile < plan.tiles ? 0 : tile / plan.tiles),
        index(tile - member * plan.tiles),
        rows(plan, member),
        first(plan.cuts_of(member)[index]),
        next(plan.cuts_of(member)[index + 1]),
        slots(clamp(next.slot - first.slot, 0, plan.positions)),
        real(clamp(rows.total() - first.slot, 0, slots)),
        ends(clamp(next.row - first.row, 0, plan.positions)),
        head_end(first.splits_row() ? position(first.end) : 0),
        tail_start(position(next.start)),
        run(threadIdx.x >> plan.shift),
        column(own_column(plan.shift)),
        writes((slice << plan.shift) + column < uint32_t(plan.width)),
        feature(writes ? (slice << plan.shift) + column : plan.width - 1) {}

  RAGGED_DEVICE int start_of(int row) const { return rows.start(row, first.slot, real); }

  // Whether this is the usual case, in which a thread's addresses lie a constant distance apart.
  RAGGED_DEVICE bool is_flat() const { return plan.width == 1 && !plan.reverse; }

  RAGGED_DEVICE int slot_at(int at) const {
    return plan.reverse ? rows.total() - 1 - (first.slot + at) : first.slot + at;
  }
};

}  // namespace
}  // namespace ragged
