// Kernels that find the source of each slot of a result, and the one that copies from there.
// Only `gather` follows a source, and it clamps each one.
#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstring>

#include "ffi.h"

namespace ragged {
namespace {

// Unsigned, so that wrapping is defined whatever the bounds hold.
using Slot = uint32_t;

// XLA maps large buffers afresh for each call, and faulting them in page by page costs more
// than filling them. NumPy gives the same hint for its arrays.
void prefer_huge_pages([[maybe_unused]] const Buffer& out) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  if (out.size_bytes() < 2 * kHuge) return;
  // Rounded outwards, as XLA packs its buffers into one mapping. The hint changes no contents.
  const auto start = reinterpret_cast<uintptr_t>(out.untyped_data());
  const uintptr_t low = start & -kHuge, high = (start + out.size_bytes() + kHuge - 1) & -kHuge;
  madvise(reinterpret_cast<void*>(low), high - low, MADV_HUGEPAGE);
#endif
}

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
    prefer_huge_pages(*out);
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

// How many slots of each member hold an element.
std::vector<int64_t> totals_of(const Layout& layout) {
  std::vector<int64_t> totals(layout.offsets.size());
  for (const Task& task : plan_tasks(layout, false)) totals[task.member] = task.end_slot;
  return totals;
}

ffi::Error KeptSlots(Pool, Offsets offsets, Buffer keep, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, keep, {});
    require(keep.element_type() == ffi::PRED && out->element_type() == ffi::S32, "dtype");
    require(layout.width == 1 && out->element_count() == keep.element_count(), "shape");
    prefer_huge_pages(*out);
    const std::vector<int64_t> totals = totals_of(layout);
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

// `bytes` is the size of an element: a constant where it is a common one.
template <class Bytes>
void gather(const Slot* sources, int64_t stride, int64_t count, const char* x, Slot last,
            Bytes bytes, char* out) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * bytes, x + int64_t{std::min(sources[i * stride], last)} * bytes, bytes);
  }
}

template <int64_t kSize>
using Constant = std::integral_constant<int64_t, kSize>;

ffi::Error CopySlots(Pool pool, Offsets offsets, Buffer sources, Buffer x, Output out,
                     int64_t column) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, *out, {});
    if (out->element_count() == 0) return;
    const int64_t members = layout.offsets.size(), capacity = layout.capacity;
    const int64_t bytes = layout.width * ffi::ByteWidth(x.element_type());
    require(bytes > 0 && x.element_type() == out->element_type(), "dtype");
    require(sources.element_type() == ffi::S32, "dtype");
    const int64_t size = x.size_bytes() / (members * bytes);
    const int64_t stride = sources.element_count() / (members * capacity);
    require(0 <= column && column < stride, "column");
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
        gather(data<const Slot>(sources) + slot * stride + column, stride, count,
               data<const char>(x) + member * size * bytes, size - 1, element, to);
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
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_kept_slots, KeptSlots, bind_rows().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_copy_slots, CopySlots,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<int64_t>("column"));

#pragma GCC visibility pop

}  // namespace ragged
