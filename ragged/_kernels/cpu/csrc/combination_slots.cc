// Lists every combination of n elements within each row, as the slots that the elements are in.
//
// For n = 2, a row in slots 5, 6 and 7 gives the lists [5, 5, 6] and [6, 7, 7]. copy_slots.cc then
// copies the elements. A short row takes its combinations from a table, and adds its first slot. A
// longer row is written in runs, within which only the last slot of a combination changes.
//
// Bad offsets can give slots that are out of range. That is safe, because nothing here reads them.
#include <cstring>
#include <numeric>

#include "ffi.h"

namespace ragged {
namespace {

// Unsigned, so that overflow is defined whatever the offsets hold.
using Slot = uint32_t;

// Writes the first `count` combinations of n slots from [start, end), in lexicographic order. Slot
// k of each combination goes to the list at out + k * stride.
void write_combinations(Slot start, Slot end, int64_t n, int64_t count, Slot* out, int64_t stride) {
  for (int64_t done = 0; done < count;) {
    // Of the previous combination's slots, the last that can still advance does so: number `moved`.
    // Those after it follow it directly.
    int64_t moved = 0;
    Slot next = start;
    if (done > 0) {
      auto previous = [&](int64_t k) { return out[k * stride + done - 1]; };
      for (moved = n - 1; moved > 0 && previous(moved) + Slot(n - moved) == end;) --moved;
      next = previous(moved) + 1;
    }
    // Within a run, only the last slot changes.
    const Slot last = next + Slot(n - 1 - moved);
    const int64_t run = std::clamp<int64_t>(int64_t{end} - last, 1, count - done);
    for (int64_t k = 0; k < n - 1; ++k) {
      Slot* to = out + k * stride + done;
      std::fill_n(to, run, k < moved ? to[-1] : next + Slot(k - moved));
    }
    Slot* to = out + (n - 1) * stride + done;
    std::iota(to, to + run, last);
    done += run;
  }
}

// A row with up to this many combinations copies them from a table. It always writes this many, so
// that no branch depends on its length. The rows after it then overwrite the excess.
constexpr int64_t kBlock = 16;

// `offsets` are those of the result, and `bounds` those of the input. `out` is [*batch, n,
// capacity].
ffi::Error CombinationSlots(Pool pool, Offsets offsets, Buffer bounds, Output out) {
  return guarded([&] {
    Layout layout = layout_of(offsets, *out, {});
    if (out->element_count() == 0) return;
    // layout_of took the axis of size n for the slots, and the slots for features.
    const int64_t n = layout.capacity, capacity = layout.width, num_rows = layout.num_rows;
    layout.capacity = capacity, layout.width = 1;
    require(bounds.element_type() == ffi::S32 && out->element_type() == ffi::S32, "dtype");
    require(bounds.element_count() == layout.offsets.size() * (num_rows + 1), "shape");
    prefer_huge_pages(*out);

    std::vector<Slot> tables((kBlock + 1) * n * kBlock);  // [count, n, kBlock]
    for (int64_t length = n, count = 1; count <= kBlock; count = count * length / (length - n)) {
      write_combinations(0, length++, n, count, &tables[count * n * kBlock], kBlock);
    }
    const Slot *table = tables.data(), *all_bounds = data<const Slot>(bounds);
    Slot* slots = data<Slot>(*out);
    for_each_task<Slot>(pool, layout, nullptr, [=](RowReader rows) {
      // RowReader assumes that a member has `num_rows` rows and `capacity` slots. Here it has one
      // more entry in `bounds`, and n lists in `out`.
      const int64_t member = RowReader(rows).next().index / num_rows;
      while (rows.rows_left() > 0) {
        const int64_t room = rows.slots_left();
        const Row row = rows.next();
        const Slot* bound = all_bounds + row.index + member;
        Slot* to = slots + row.slot + member * (n - 1) * capacity;
        if (row.size > kBlock || room < kBlock) {
          write_combinations(bound[0], bound[1], n, row.size, to, capacity);
          continue;
        }
        for (int64_t k = 0; k < n; ++k) {
          Slot block[kBlock];
          for (int64_t i = 0; i < kBlock; ++i) {
            block[i] = bound[0] + table[(row.size * n + k) * kBlock + i];
          }
          std::memcpy(to + k * capacity, block, sizeof block);
        }
      }
    });
    for (const int64_t total : element_counts(layout)) {
      for (int64_t k = 0; k < n; ++k, slots += capacity) {
        std::fill(slots + total, slots + capacity, 0);
      }
    }
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_combination_slots, CombinationSlots,
                              bind_rows().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
