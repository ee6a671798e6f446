// Makes the plan that plan.cuh describes.
//
// The host chooses the size of the tiles and lays out the scratch, from the shapes alone. One GPU
// thread per cut then finds its place. The end of row r is step offsets[r + 1] + r of the path,
// which rises with r, so a binary search finds the row that a given step falls in.
#include <algorithm>

#include "plan.cuh"

namespace ragged {
namespace {

__global__ void __launch_bounds__(kThreads) find_cuts(Plan plan) {
  const int64_t index = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (index >= int64_t(plan.members) * (plan.tiles + 1)) return;
  const Rows rows(plan, uint32_t(index / (plan.tiles + 1)));
  const int64_t step =
      min(index % (plan.tiles + 1) * plan.steps, int64_t(plan.capacity) + plan.rows);
  // These bounds keep the slot within the capacity, even if the offsets are not sorted.
  const int low = int(max(step - plan.capacity, int64_t(0)));
  const int high = int(min(step, int64_t(plan.rows)));
  const int row = rows.search(low, high, [=](int r, int end) { return int64_t(end) + r >= step; });
  const int slot = int(step - row);
  Cut cut{row, slot, slot, slot};
  if (row < plan.rows) {
    cut.start = min(rows.start(row), slot);
    cut.end = rows.start(row + 1);
    if (slot - cut.start <= plan.positions - plan.steps) cut.slot = cut.start;
  }
  plan.cuts[index] = cut;
}

Plan plan_for_shapes(int64_t rows, int64_t capacity, int64_t width) {
  Plan plan{};
  plan.rows = int(rows), plan.capacity = int(capacity), plan.width = int(width);
  while (1 << plan.shift < std::min<int64_t>(width, kLanes)) ++plan.shift;
  plan.slices = uint32_t(ceil_div(width, 1 << plan.shift));
  const int runs = kThreads >> plan.shift;
  plan.positions = runs * kItems;
  plan.steps = plan.positions - runs;  // The rest is room for a cut to move back.
  plan.tiles = uint32_t(std::max<int64_t>(1, ceil_div(capacity + rows, plan.steps)));
  return plan;
}

// How many bytes one member needs in each part of the scratch. Each size is a multiple of a Cut's,
// so that the next part is aligned.
struct ScratchSizes {
  int64_t cuts, heads, tails, groups;

  explicit ScratchSizes(const Plan& plan) {
    auto aligned = [](int64_t bytes) {
      return ceil_div(bytes, sizeof(Cut)) * int64_t(sizeof(Cut));
    };
    const int64_t edges = int64_t(plan.tiles) * plan.width, stretch = kValueBytes + sizeof(int);
    cuts = (plan.tiles + 1) * int64_t(sizeof(Cut));
    heads = aligned(edges * kValueBytes);
    tails = aligned(edges * stretch);
    groups = aligned(ceil_div(edges, kThreads) * stretch);
  }

  int64_t words() const { return (cuts + heads + tails + groups) / 4; }
};

}  // namespace

int64_t scratch_words(int64_t rows, int64_t capacity, int64_t width) {
  return ScratchSizes(plan_for_shapes(rows, capacity, width)).words();
}

Plan cut_into_tiles(const Call& call, int64_t capacity, int64_t width, bool reverse) {
  require(!call.scratch.shape.empty() && call.scratch.item_bytes == 4, "scratch");
  const int64_t rows = length_of(call, call.offsets) - 1;
  int64_t members = 1;
  for (size_t d = 0; d < batch_rank(call); ++d) members *= call.scratch.shape[d];
  require(call.offsets.type == Type::kInt32 && rows >= 0, "offsets");
  require(std::max({rows + 1, capacity, width, members}) <= INT32_MAX, "size");

  Plan plan = plan_for_shapes(rows, capacity, width);
  plan.offsets = array_of(call, call.offsets, rows + 1, 1);
  plan.members = uint32_t(members), plan.reverse = reverse;

  const ScratchSizes sizes(plan);
  require(call.scratch.shape.back() >= sizes.words(), "size of the scratch");
  char* next = static_cast<char*>(call.scratch.data);
  plan.cuts = reinterpret_cast<Cut*>(next);
  plan.heads = next += members * sizes.cuts;
  plan.tails = next += members * sizes.heads;
  plan.groups = next + members * sizes.tails;

  launch(call, find_cuts, ceil_div(members * (plan.tiles + 1), kThreads), plan);
  return plan;
}

}  // namespace ragged
