// Kernels that find the source of each slot of a result. They write indices and never follow
// them, so only the clamped rows decide what memory they touch.
#include "ffi.h"

namespace ragged {
namespace {

// Unsigned, so that wrapping is defined whatever the bounds hold.
using Slot = uint32_t;

// The first `count` combinations of n slots from [start, end), in lexicographic order.
void write_combinations(Slot start, Slot end, int64_t n, int64_t count, Slot* out) {
  for (int64_t done = 0; done < count; ++done, out += n) {
    int64_t member = 0;
    Slot next = start;
    if (done > 0) {  // Advance the last member that has room, and restart those after it.
      const Slot* previous = out - n;
      for (member = n - 1; member > 0 && previous[member] + Slot(n - member) == end;) --member;
      std::copy_n(previous, member, out);
      next = previous[member] + 1;
    }
    while (member < n) out[member++] = next++;
  }
}

// The same for n = 2, with no branch to mispredict.
void write_pairs(Slot start, Slot end, int64_t count, Slot* out) {
  Slot first = start, second = start + 1;
  for (int64_t done = 0; done < count; ++done) {
    *out++ = first, *out++ = second;
    const bool restart = ++second == end;
    first += restart;
    second = restart ? first + 1 : second;
  }
}

ffi::Error CombinationSlots(Pool pool, Offsets offsets, Buffer bounds, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, *out, {});
    if (out->element_count() == 0) return;
    const int64_t n = layout.width, num_rows = layout.num_rows;
    require(bounds.element_type() == ffi::S32 && out->element_type() == ffi::S32, "dtype");
    require(bounds.element_count() == layout.offsets.size() * (num_rows + 1), "shape");
    Slot* slots = data<Slot>(*out);
    const Slot* all_bounds = data<const Slot>(bounds);
    for_each_task(pool, layout, slots, [=](RowReader rows) {
      // Each member of the batch has one more bound than it has rows.
      const Slot* bound = all_bounds + RowReader(rows).next().index / num_rows;
      while (rows.rows_left() > 0) {
        const Row row = rows.next();
        const Slot start = bound[row.index], end = bound[row.index + 1];
        if (n == 2) {
          write_pairs(start, end, row.size, slots + 2 * row.slot);
        } else {
          write_combinations(start, end, n, row.size, slots + n * row.slot);
        }
      }
    });
  });
}

ffi::Error KeptSlots(Pool, Offsets offsets, Buffer keep, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, keep, {});
    require(keep.element_type() == ffi::PRED && out->element_type() == ffi::S32, "dtype");
    require(layout.width == 1 && out->element_count() == keep.element_count(), "shape");
    std::vector<int64_t> totals(layout.offsets.size());
    for (const Task& task : plan_tasks(layout, false)) totals[task.member] = task.end_slot;
    for (size_t member = 0; member < totals.size(); ++member) {
      const uint8_t* flags = data<const uint8_t>(keep) + member * layout.capacity;
      Slot* slots = data<Slot>(*out) + member * layout.capacity;
      int64_t count = 0;
      for (int64_t slot = 0, total = totals[member]; slot < total; ++slot) {
        slots[count] = slot;  // The next slot overwrites it, unless it is kept.
        count += flags[slot] != 0;
      }
      std::fill(slots + count, slots + layout.capacity, 0);
    }
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_combination_slots, CombinationSlots,
                              bind_rows().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_kept_slots, KeptSlots, bind_rows().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
