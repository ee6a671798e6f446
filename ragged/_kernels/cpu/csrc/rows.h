// Start here. This divides the rows into tasks of similar cost, and reads their offsets safely.
//
// The kernels use these words:
//
//   element  One entry of a row. It has `width` scalars, which are its features.
//   slot     The place for one element. The slots after the last row are the padding.
//   member   One array of a vmap's batch. A call handles all members, each with its own offsets.
//   task     Consecutive rows that one thread handles.
//   chunk    Consecutive rows of a task, whose offsets are read together.
//   piece    A part of a row that is too long for one thread.
//   fold     To combine many values into one with an operation, as a sum does.
//
// The offsets are not trusted. Each is clamped between the one before it and the capacity. So
// whatever they hold, the rows stay in bounds, never overlap, and together with the padding cover
// the buffer.
#pragma once

#include <vector>

#include "pool.h"
#include "simd.h"

namespace ragged {

// How many scalars a task has: enough to pay for waking a thread, and few enough to stay in cache.
constexpr int64_t kGrain = 1 << 16;

// The offsets and the sizes of one call.
struct Layout {
  std::vector<const int32_t*> offsets;  // One entry per member.
  int64_t num_rows, capacity;
  int64_t width;      // Scalars per element.
  int64_t grain = 0;  // Slots per task. If it is 0, a task has kGrain scalars.

  int64_t grain_slots() const { return grain ? grain : std::max<int64_t>(1, kGrain / width); }
};

// Consecutive rows of one member, and their slots. A task with no rows is padding.
struct Task {
  int64_t member, first_row, end_row, first_slot, end_slot;
};

// Finds the last row of each task by binary search. A row costs one unit on top of its elements, so
// that a long run of empty rows is divided too. A row is never divided here.
inline std::vector<Task> plan_tasks(const Layout& layout, bool with_padding) {
  std::vector<Task> tasks;
  const int64_t grain = layout.grain_slots();
  for (int64_t member = 0; member < int64_t(layout.offsets.size()); ++member) {
    const int32_t* offsets = layout.offsets[member];
    int64_t row = 0, slot = 0;
    while (row < layout.num_rows) {
      int64_t low = row + 1, high = std::min(row + grain, layout.num_rows);
      while (low < high) {
        int64_t middle = (low + high) / 2;
        if (offsets[middle] + middle < slot + row + grain) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      int64_t end = std::clamp<int64_t>(offsets[low], slot, layout.capacity);
      tasks.push_back({member, row, low, slot, end});
      row = low, slot = end;
    }
    for (; with_padding && slot < layout.capacity; slot += grain) {
      tasks.push_back({member, 0, 0, slot, std::min(slot + grain, layout.capacity)});
    }
  }
  return tasks;
}

// How many slots of each member hold an element.
inline std::vector<int64_t> element_counts(const Layout& layout) {
  std::vector<int64_t> counts(layout.offsets.size());
  for (const Task& task : plan_tasks(layout, false)) counts[task.member] = task.end_slot;
  return counts;
}

// One row. Its index and its first slot count from the start of the first member, not of its own.
struct Row {
  int64_t index, slot, size;
};

// Up to kRows consecutive rows, whose offsets have been clamped. If all the rows are empty, there
// may be any number of them. `slots()` is then 0, and `row` must not be called.
struct Chunk {
  static constexpr int kRows = 128;
  int64_t index, slot, count;  // The first row, the first slot and the number of rows.
  int64_t room;                // How many slots follow the chunk in the same task.
  int32_t bounds[kRows + 1];   // Offsets from `slot`. The rows from `count` on are empty.

  int64_t slots() const { return bounds[kRows]; }
  Row row(int64_t i) const { return {index + i, slot + bounds[i], bounds[i + 1] - bounds[i]}; }
};

// Reads the rows of a task in order.
class RowReader {
 public:
  RowReader(const Layout& layout, const Task& task)
      : rest_(task),
        offsets_(layout.offsets[task.member]),
        row_base_(task.member * layout.num_rows),
        slot_base_(task.member * layout.capacity) {}

  int64_t rows_left() const { return rest_.end_row - rest_.first_row; }
  int64_t slots_left() const { return rest_.end_slot - rest_.first_slot; }

  Row next() {
    const int64_t row = rest_.first_row++, slot = rest_.first_slot;
    rest_.first_slot = std::max(slot, std::min<int64_t>(offsets_[row + 1], rest_.end_slot));
    return {row_base_ + row, slot_base_ + slot, rest_.first_slot - slot};
  }

  RAGGED_ONCE void next(Chunk& chunk) {
    const int32_t* ends = offsets_ + rest_.first_row + 1;
    const int32_t low = rest_.first_slot, high = rest_.end_slot;
    int count = std::min<int64_t>(Chunk::kRows, rows_left());
    int32_t* bounds = chunk.bounds;
    chunk.index = row_base_ + rest_.first_row, chunk.slot = slot_base_ + low;
    // A run of empty rows is skipped by a search, so that most of its offsets are never read.
    if (ends[count - 1] <= low) {
      int64_t step = count;
      for (chunk.count = count; step > 0; step /= 2) {
        while (chunk.count + step <= rows_left() && ends[chunk.count + step - 1] <= low) {
          chunk.count += step;
        }
      }
      rest_.first_row += chunk.count, chunk.room = 0, bounds[Chunk::kRows] = 0;
      return;
    }
    // If the second half of the rows is empty, it is left for the next call to skip.
    while (count > 1 && ends[count / 2 - 1] == ends[count - 1]) count /= 2;
    // The compiler can vectorise the first two loops. The third runs only if the offsets decrease.
    int falls = 0;
    bounds[0] = 0;
    for (int i = 0; i < count; ++i) bounds[i + 1] = std::min(std::max(ends[i], low), high) - low;
    for (int i = 1; i < count; ++i) falls |= ends[i] < ends[i - 1];
    for (int i = 1; falls && i < count; ++i) bounds[i + 1] = std::max(bounds[i + 1], bounds[i]);
    std::fill(bounds + count + 1, bounds + Chunk::kRows + 1, bounds[count]);
    chunk.count = count;
    rest_.first_row += count, rest_.first_slot += bounds[count];
    chunk.room = slots_left();
  }

  // Removes the task's last row and returns it, if it has more than `limit` slots. Otherwise
  // returns an empty row. No other row of a task can be longer than the grain.
  Row take_long_row(int64_t limit) {
    const int64_t row = rest_.end_row - 1, end = rest_.end_slot;
    const int64_t start = rows_left() == 1
                              ? rest_.first_slot
                              : std::clamp<int64_t>(offsets_[row], rest_.first_slot, end);
    if (end - start <= limit) return {};
    rest_.end_row = row, rest_.end_slot = start;
    return {row_base_ + row, slot_base_ + start, end - start};
  }

 private:
  Task rest_;  // What is still to be read.
  const int32_t* offsets_;
  int64_t row_base_, slot_base_;
};

// Calls visit(reader) for each task, in parallel. `slots` is null, or a result whose padding this
// function sets to zero.
template <class T, class F>
void for_each_task(Pool& pool, const Layout& layout, T* slots, F visit) {
  const std::vector<Task> tasks = plan_tasks(layout, slots != nullptr);
  int64_t cost = 0;
  for (const Task& task : tasks) {
    cost += task.end_slot - task.first_slot + task.end_row - task.first_row;
  }
  const int64_t threads = cost / layout.grain_slots();
  parallel_for(pool, tasks.size(), threads, [&](int64_t index) __attribute__((flatten)) {
    const Task& task = tasks[index];
    if (task.first_row == task.end_row) {
      std::fill_n(slots + (task.member * layout.capacity + task.first_slot) * layout.width,
                  (task.end_slot - task.first_slot) * layout.width, T{});
    } else {
      // The compiler keeps a local copy's captures in registers, and need not reload them after
      // each store.
      const F local = visit;
      local(RowReader(layout, task));
    }
  });
}

// The same, but calls visit(row) for each row.
template <class T, class F>
void for_each_row(Pool& pool, const Layout& layout, T* slots, F visit) {
  for_each_task(pool, layout, slots, [=](RowReader rows) {
    while (rows.rows_left() > 0) visit(rows.next());
  });
}

}  // namespace ragged
