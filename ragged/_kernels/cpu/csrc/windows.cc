// Reduces the window that ends at each element, at a cost that does not grow with the window's
// size.
//
// A row is cut into blocks, and a block's first element is its "head". The cuts are such that every
// window that ends in a block holds its head, and starts no earlier than the block before. So a
// window has two parts: the elements before the head, and those from the head on. One pass
// backwards from the head gives all the first parts, and one pass forwards gives all the second
// parts.
//
// A running sum that subtracts each element as it leaves the window would be simpler. But then a
// NaN or a huge value would spoil later windows that do not hold it.
#include "dispatch.h"
#include "window_states.h"

namespace ragged {
namespace {

// The size of the window that ends at each element: `sizes[slot]`, or `window` if `sizes` is null.
// A window stops at the start of its row.
struct Windows {
  const int32_t* sizes;
  int64_t window;

  // How many elements before position `head` are in the window that ends at position i. It is
  // negative if that window starts after `head`.
  int64_t reach(Row row, int64_t head, int64_t i) const {
    return std::min((sizes ? sizes[row.slot + i] : window) - 1 - (i - head), head);
  }

  int64_t end_of_block(Row row, int64_t head) const {
    if (!sizes) return std::min(head + window, row.size);
    int64_t end = head + 1;
    while (end < row.size && reach(row, head, end) >= 0) ++end;
    return end;
  }
};

// The data of an optional argument with `size` entries. A caller leaves it out by passing an empty
// array, which gives null.
template <class T>
const T* data_or_null(Buffer buffer, ffi::DataType type, int64_t size) {
  require(buffer.element_type() == type, "dtype");
  if (buffer.element_count() == 0) return nullptr;
  require(int64_t(buffer.element_count()) == size, "shape");
  return data<const T>(buffer);
}

Windows windows_of(const Layout& layout, Buffer sizes, int64_t window) {
  require(1 <= window && window <= INT32_MAX, "window");
  return {data_or_null<int32_t>(sizes, ffi::S32, layout.offsets.size() * layout.capacity), window};
}

// `keep` is null, or flags the scalars to use. `behind` is scratch space, in which behind[k]
// becomes the state of the k elements before the head.
template <class State, class T>
RAGGED_INLINE void reduce_row(Row row, int64_t width, Windows windows, const uint8_t* keep,
                              const T* x, T* out, std::vector<State>& behind) {
  for (int64_t head = 0, end, before = 0; head < row.size; before = end - head, head = end) {
    end = windows.end_of_block(row, head);
    const int64_t most = std::clamp<int64_t>(windows.reach(row, head, head), 0, before);
    if (most >= int64_t(behind.size())) behind.resize(most + 1);
    State* const states = behind.data();
    for (int64_t feature = 0; feature < width; ++feature) {
      const int64_t first = (row.slot + head) * width + feature;
      State state;
      for (int64_t k = 1, at = first - width; k <= most; ++k, at -= width) {
        if (!keep || keep[at]) state.add(x[at]);
        states[k] = state;
      }
      state = {};
      for (int64_t i = head, at = first; i < end; ++i, at += width) {
        if (!keep || keep[at]) state.add(x[at]);
        const int64_t k = std::clamp<int64_t>(windows.reach(row, head, i), 0, most);
        out[at] = T(State::join(states[k], state));
      }
    }
  }
}

template <class State, class T>
void reduce(Pool& pool, const Layout& layout, Windows windows, const uint8_t* keep, const T* x,
            T* out) {
  const int64_t width = layout.width;
  for_each_task(pool, layout, out, [=](RowReader rows) {
    std::vector<State> behind(1);
    while (rows.rows_left() > 0) {
      if (width == 1 && !windows.sizes && !keep) {  // Constants make the usual case quicker.
        reduce_row(rows.next(), 1, {nullptr, windows.window}, nullptr, x, out, behind);
      } else {
        reduce_row(rows.next(), width, windows, keep, x, out, behind);
      }
    }
  });
}

ffi::Error WindowReduce(Pool pool, Offsets offsets, Buffer x, Buffer keep, Buffer sizes, Output out,
                        std::string_view op, int64_t window) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, x, {*out});
    if (x.element_count() == 0) return;
    const Windows windows = windows_of(layout, sizes, window);
    const auto* flags = data_or_null<uint8_t>(keep, ffi::PRED, x.element_count());
    prefer_huge_pages(*out);
    with_number(x, [&](auto zero) {
      using T = decltype(zero);
      auto run = [&](auto state) {
        reduce<decltype(state)>(pool, layout, windows, flags, data<const T>(x), data<T>(*out));
      };
      if (op == "sum") return run(Total<T>{});
      if (op == "max") return run(Extreme<T, true>{});
      if (op == "min") return run(Extreme<T, false>{});
      if constexpr (std::is_floating_point_v<T>) {
        if (op == "mean") return run(Mean<T>{});
        if (op == "var") return run(Variance<T>{});
      }
      require(false, "operation");
    });
  });
}

// The offsets of the blocks, so that the derivatives can scan each block as a row. If `out` has
// room for more blocks, the spare ones at the end are empty.
ffi::Error WindowBlocks(Pool, Offsets offsets, Buffer sizes, Output out, int64_t window,
                        int64_t capacity) {
  return guarded([&] {
    Layout layout = layout_of(offsets, *out, {});
    const int64_t room = layout.capacity;
    require(out->element_type() == ffi::S32 && layout.width == 1, "dtype");
    require(0 <= capacity && capacity <= INT32_MAX, "capacity");
    layout.capacity = capacity;
    const Windows windows = windows_of(layout, sizes, window);
    int32_t* to = data<int32_t>(*out);
    std::vector<int64_t> counts(layout.offsets.size());
    for (const Task& task : plan_tasks(layout, false)) {
      int64_t& count = counts[task.member];
      for (RowReader rows(layout, task); rows.rows_left() > 0;) {
        const Row row = rows.next();
        for (int64_t at = 0; at < row.size && count < room; at = windows.end_of_block(row, at)) {
          to[task.member * room + count++] = row.slot - task.member * capacity + at;
        }
      }
    }
    const std::vector<int64_t> totals = element_counts(layout);
    for (size_t i = 0; i < totals.size(); ++i, to += room) {
      std::fill(to + counts[i], to + room, totals[i]);
    }
  });
}

// The sizes of windows in time. For each element, it counts the elements up to and including it
// whose time is at most `limit` earlier.
ffi::Error WindowSizes(Pool pool, Offsets offsets, Buffer times, Buffer limit, Output out) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, times, {});
    require(out->element_type() == ffi::S32 && limit.element_type() == times.element_type(),
            "dtype");
    require(layout.width == 1 && out->element_count() == times.element_count(), "shape");
    require(limit.element_count() == layout.offsets.size(), "limit");
    prefer_huge_pages(*out);
    auto run = [&](auto zero) {
      using T = decltype(zero);
      const T *t = data<const T>(times), *limits = data<const T>(limit);
      int32_t* sizes = data<int32_t>(*out);
      const int64_t num_rows = layout.num_rows;
      for_each_row(pool, layout, sizes, [=](Row row) {
        const T most = limits[row.index / num_rows];
        for (int64_t first = row.slot, i = first; i < row.slot + row.size; ++i) {
          while (first < i && t[i] - t[first] > most) ++first;
          sizes[i] = i - first + 1;
        }
      });
    };
    if (times.element_type() == ffi::U32) return run(uint32_t{});
    if (times.element_type() == ffi::U64) return run(uint64_t{});
    with_float(times, run);
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_window_reduce, WindowReduce,
                              bind_rows()
                                  .Arg<Buffer>()
                                  .Arg<Buffer>()
                                  .Ret<Buffer>()
                                  .Attr<std::string_view>("op")
                                  .Attr<int64_t>("window"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_window_blocks, WindowBlocks,
    bind_rows().Ret<Buffer>().Attr<int64_t>("window").Attr<int64_t>("capacity"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_window_sizes, WindowSizes,
                              bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
