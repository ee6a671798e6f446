// Gives each item of a tile the fold of its whole row.
//
// A thread folds the rows that lie within its run by itself. Any other row is numbered by the run
// in which it starts, and the block's scan passes that number along with the fold so far. The
// thread in which the row ends puts the result in shared memory, under that number. All the row's
// items then read that one result. So they agree to the last bit, and softmax gives equal elements
// equal weights.
#pragma once

#include "tile.cuh"

namespace ragged {
namespace {

// For each column, entry 0 is the fold of the head's row. Entry k + 1 is that of the last row that
// starts in run k.
__shared__ float row_folds[kLanes + kThreads];

// `items` are runs, and `starts` comes from Tile::row_starts. `head` and `tail` are the folds of
// the whole rows that cross into and out of the tile. The tile must have elements.
template <class Op>
RAGGED_DEVICE Items<float> row_totals(const Tile& tile, Items<float> items, uint32_t starts,
                                      float head, float tail) {
  if (tile.ends == 0) return each_item([=](int) { return tail; });
  const int shift = tile.plan.shift;
  scan_alone<Op>(items, starts);
#pragma unroll
  for (int j = kItems - 2; j >= 0; --j) {
    if (!(starts >> (j + 1) & 1)) items[j] = items[j + 1];
  }
  const uint32_t within = starts & ((1u << kItems) - 1);
  const int own = within ? tile.run + 1 : 0;
  const Stretch<float> before = scan_block<Op>({items[kItems - 1], own}, shift);

  auto place = [&](int row) -> float& { return row_folds[(row << shift) + tile.column]; };
  const bool runs_on = tile.run == tile.runs() - 1 && tile.next.splits_row();
  if (starts && !(starts & 1)) {
    place(before.restarts) = before.restarts == 0 ? head
                             : runs_on && !within ? tail
                                                  : Op::combine(before.value, items[0]);
  }
  if (within && starts >> kItems) place(own) = runs_on ? tail : items[kItems - 1];
  __syncthreads();
  const float first = place(before.restarts), last = place(own);
  return each_item([&](int j) {
    return !starts_by(within, j) ? first : within >> (j + 1) ? items[j] : last;
  });
}

}  // namespace
}  // namespace ragged
