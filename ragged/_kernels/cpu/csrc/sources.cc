// Finds the source of each slot of a list of combinations, and copies from any sources.
// Only CopySlots follows a source, and it clamps each one.
#include <cstring>
#include <numeric>

#include "ffi.h"

namespace ragged {
namespace {

// Unsigned, so that wrapping is defined whatever the bounds hold.
using Slot = uint32_t;

// Writes the first `count` combinations of n slots from [start, end), in lexicographic order.
// Member k of each goes to out + k * stride.
void write_combinations(Slot start, Slot end, int64_t n, int64_t count, Slot* out, int64_t stride) {
  for (int64_t done = 0; done < count;) {
    int64_t moved = 0;  // The last member that has room advances, and those after it restart.
    Slot next = start;
    if (done > 0) {
      auto previous = [&](int64_t k) { return out[k * stride + done - 1]; };
      for (moved = n - 1; moved > 0 && previous(moved) + Slot(n - moved) == end;) --moved;
      next = previous(moved) + 1;
    }
    // In a run of combinations, only the last member changes.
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

// A row with up to this many combinations copies them from a table, and so has no branch to
// mispredict. It writes this many regardless, and the rows after it overwrite the excess.
constexpr int64_t kShort = 16;

// The output is [*batch, n, capacity].
ffi::Error CombinationSlots(Pool pool, Offsets offsets, Buffer bounds, Output out) {
  return guarded([&] {
    Layout layout = layout_of(offsets, *out, {});
    if (out->element_count() == 0) return;
    const int64_t n = layout.capacity, capacity = layout.width, num_rows = layout.num_rows;
    layout.capacity = capacity, layout.width = 1;
    require(bounds.element_type() == ffi::S32 && out->element_type() == ffi::S32, "dtype");
    require(bounds.element_count() == layout.offsets.size() * (num_rows + 1), "shape");
    prefer_huge_pages(*out);

    std::vector<Slot> tables((kShort + 1) * n * kShort);  // [count, n, kShort]
    for (int64_t length = n, count = 1; count <= kShort; count = count * length / (length - n)) {
      write_combinations(0, length++, n, count, &tables[count * n * kShort], kShort);
    }
    const Slot *table = tables.data(), *all_bounds = data<const Slot>(bounds);
    Slot* slots = data<Slot>(*out);
    for_each_task<Slot>(pool, layout, nullptr, [=](RowReader rows) {
      // A row's index and slot count through the batch, whose members are larger here.
      const int64_t member = RowReader(rows).next().index / num_rows;
      while (rows.rows_left() > 0) {
        const int64_t room = rows.slots_left();
        const Row row = rows.next();
        const Slot* bound = all_bounds + row.index + member;
        Slot* to = slots + row.slot + member * (n - 1) * capacity;
        if (row.size > kShort || room < kShort) {
          write_combinations(bound[0], bound[1], n, row.size, to, capacity);
          continue;
        }
        for (int64_t k = 0; k < n; ++k) {
          Slot block[kShort];
          for (int64_t i = 0; i < kShort; ++i) {
            block[i] = bound[0] + table[(row.size * n + k) * kShort + i];
          }
          std::memcpy(to + k * capacity, block, sizeof block);
        }
      }
    });
    for (const int64_t total : totals_of(layout)) {
      for (int64_t k = 0; k < n; ++k, slots += capacity) {
        std::fill(slots + total, slots + capacity, 0);
      }
    }
  });
}

// `bytes` is the size of an element: a constant where it is a common one.
template <class Bytes>
void gather(const Slot* sources, int64_t count, const char* x, Slot last, Bytes bytes, char* out) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * bytes, x + int64_t{std::min(sources[i], last)} * bytes, bytes);
  }
}

template <int64_t kSize>
using Constant = std::integral_constant<int64_t, kSize>;

// `sources` is [*batch, lists, capacity], and one of its lists is used. The members may share it,
// and they may share `x`.
ffi::Error CopySlots(Pool pool, Offsets offsets, Buffer sources, Buffer x, Output out,
                     int64_t which) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, *out, {});
    if (out->element_count() == 0) return;
    const int64_t members = layout.offsets.size(), capacity = layout.capacity;
    const int64_t bytes = layout.width * ffi::ByteWidth(x.element_type());
    require(bytes > 0 && x.element_type() == out->element_type(), "dtype");
    require(sources.element_type() == ffi::S32, "dtype");
    const size_t rank = offsets.dimensions().size() - 1;
    const Dimensions batch = out->dimensions(), listed = sources.dimensions();
    require(listed.size() == rank + 2 && listed.back() == capacity, "shape");
    require(0 <= which && which < listed[rank], "list");
    const auto elements = member_elements(offsets, x, *out);
    const int64_t size = x.dimensions()[rank];
    const auto lists = member_starts(data<const Slot>(sources), listed, batch, rank);
    prefer_huge_pages(*out);

    const std::vector<int64_t> totals = totals_of(layout);
    const int64_t grain = layout.grain_slots(), pieces = (capacity + grain - 1) / grain;
    parallel_for(pool, members * pieces, out->element_count() / kGrain, [&](int64_t index) {
      const int64_t member = index / pieces, start = index % pieces * grain;
      const int64_t slots = std::min(grain, capacity - start), slot = member * capacity + start;
      const int64_t count = size ? std::clamp<int64_t>(totals[member] - start, 0, slots) : 0;
      char* to = data<char>(*out) + slot * bytes;
      std::memset(to + count * bytes, 0, (slots - count) * bytes);
      auto copy = [&](auto element) {
        gather(lists[member] + which * capacity + start, count, elements[member], size - 1, element,
               to);
      };
      if (bytes == 1) return copy(Constant<1>{});
      if (bytes == 2) return copy(Constant<2>{});
      if (bytes == 4) return copy(Constant<4>{});
      if (bytes == 8) return copy(Constant<8>{});
      if (bytes == 16) return copy(Constant<16>{});
      copy(bytes);
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_combination_slots, CombinationSlots,
                              bind_rows().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_copy_slots, CopySlots,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<int64_t>("which"));

#pragma GCC visibility pop

}  // namespace ragged
