// Cuts the work into tiles of equal cost, whatever the lengths of the rows. Each block of threads
// then handles one tile.
//
// Think of one path that lists each row's elements and then that row's end, and last the padding.
// For rows of lengths 2, 0 and 1, it is: element, element, end, end, element, end. A tile is a
// fixed number of steps along this path, so one huge row and a million empty ones are divided
// equally well. The number of tiles follows from the shapes alone, so the host never reads the
// offsets.
//
// A row that crosses from one tile into the next costs a second pass. So a cut that falls near the
// start of a row moves back to that start, and short rows never cross.
#pragma once

#include "arrays.cuh"

namespace ragged {

RAGGED_DEVICE int clamp(int x, int low, int high) { return min(max(x, low), high); }

// Where a tile begins.
struct alignas(16) Cut {
  int row;         // The first row that has not ended yet.
  int slot;        // The first slot that is still to come.
  int start, end;  // The slots of `row`. In the padding, both equal `slot`.

  RAGGED_DEVICE bool splits_row() const { return start < slot; }
};

// The most bytes that an operation's value may have.
constexpr int kValueBytes = 8;

// How one call is divided into tiles. Every kernel takes it as its first argument.
struct Plan {
  Array offsets;
  int rows, capacity, width;
  bool reverse;             // Whether the elements are numbered from the last to the first.
  int shift;                // A tile has 2**shift columns, one per feature.
  uint32_t slices;          // How many tiles side by side it takes to cover the width.
  int positions;            // The most slots in a tile.
  int steps;                // The length of the path between two cuts, before they move.
  uint32_t members, tiles;  // `tiles` counts those of one member and one slice.

  // The parts of the scratch memory. crossing.cuh explains the last three.
  Cut* cuts;
  void *heads, *tails, *groups;

  // A copy of the plan in which some fields are constants that the compiler can use. A constant
  // width of 1 (kNarrow) saves a third of the instructions.
  template <bool kNarrow, bool kMayReverse = false>
  RAGGED_DEVICE Plan specialised() const {
    Plan plan = *this;
    if (kNarrow) plan.width = 1, plan.shift = 0, plan.slices = 1;
    if (!kMayReverse) plan.reverse = false;
    return plan;
  }

  int64_t blocks() const { return int64_t(members) * tiles * slices; }
  RAGGED_DEVICE Cut* cuts_of(uint32_t member) const { return cuts + int64_t(member) * (tiles + 1); }
};

// Reads one member's offsets, and clamps them so that each row lies within the capacity. If the
// plan is reversed, the rows and the slots are numbered from the last to the first.
class Rows {
 public:
  RAGGED_DEVICE Rows(const Plan& plan, uint32_t member)
      : offsets_(plan.offsets.of<int32_t>(member)),
        count_(plan.rows),
        total_(count_ ? clamp(__ldg(offsets_ + count_), 0, plan.capacity) : 0),
        reverse_(plan.reverse) {}

  // How many slots hold an element.
  RAGGED_DEVICE int total() const { return total_; }

  // Where a row starts, counted from slot `origin` and clamped to [0, size]. If `row` is the number
  // of rows, it gives the end of the last one.
  RAGGED_DEVICE int start(int row, int origin, int size) const {
    if (!reverse_) return clamp(__ldg(offsets_ + row), origin, origin + size) - origin;
    const int top = total_ - origin;
    return top - clamp(__ldg(offsets_ + (count_ - row)), top - size, top);
  }

  RAGGED_DEVICE int start(int row) const { return start(row, 0, total_); }

  // The first row in [low, high) for which is_past(row, end of row) is true, or else `high`.
  template <class IsPast>
  RAGGED_DEVICE int search(int low, int high, IsPast is_past) const {
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (is_past(middle, start(middle + 1))) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

 private:
  const int32_t* offsets_;
  int count_, total_;
  bool reverse_;
};

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class... Parameters, class... Arguments>
void launch(const Call& call, void (*kernel)(Parameters...), int64_t blocks,
            Arguments... arguments) {
  if (blocks == 0) return;
  require(blocks <= INT32_MAX, "number of blocks");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(uint32_t(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = call.stream;
  if (const cudaError_t error = cudaLaunchKernelEx(&config, kernel, arguments...)) {
    throw std::runtime_error(std::string("ragged kernel: ") + cudaGetErrorString(error));
  }
}

// Launches one block per tile. It runs the `narrow` kernel if the width is 1, and otherwise `wide`.
template <class Kernel, class... Arguments>
void launch_tiles(const Call& call, Kernel narrow, Kernel wide, const Plan& plan,
                  Arguments... arguments) {
  launch(call, plan.width == 1 ? narrow : wide, plan.blocks(), plan, arguments...);
}

// Lays out the scratch, and launches the search for the cuts.
Plan cut_into_tiles(const Call& call, int64_t capacity, int64_t width, bool reverse = false);

inline Array per_slot(const Call& call, const Plan& plan, const Buffer& x) {
  return array_of(call, x, plan.capacity, plan.width);
}

inline Array per_row(const Call& call, const Plan& plan, const Buffer& x) {
  return array_of(call, x, plan.rows, plan.width);
}

}  // namespace ragged
