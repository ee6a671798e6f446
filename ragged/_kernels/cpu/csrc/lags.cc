// shift and fill_forward. Each gives an element the value of another in its row, or else a fill.
//
// shift moves all the slots of a task with one copy, as if there were no rows. It then writes the
// fill over the slots whose value came from another row. fill_forward is one loop along each row,
// which remembers the last value that was kept.
//
// Both copy the bytes as unsigned words, so one loop serves all the dtypes of a size.
#include "ffi.h"

namespace ragged {
namespace {

// Calls `call` with an unsigned zero that has the size of a scalar of x.
template <class F>
void with_word(const Buffer& x, F call) {
  const size_t bytes = ffi::ByteWidth(x.element_type());
  if (bytes == 1) return call(uint8_t{});
  if (bytes == 2) return call(uint16_t{});
  if (bytes == 4) return call(uint32_t{});
  require(bytes == 8, "dtype");
  call(uint64_t{});
}

// `fill` has one scalar for each member of the batch.
Layout layout_with_fill(Offsets offsets, Buffer x, Buffer fill, Buffer out) {
  const Layout layout = layout_of(offsets, x, {out});
  require(fill.element_type() == x.element_type(), "dtype");
  require(fill.element_count() >= layout.offsets.size(), "fill");
  return layout;
}

// Moves the elements of each member's rows steps[member] slots later, or earlier if that is
// negative.
template <class T>
void shift(Pool& pool, const Layout& layout, const int32_t* steps, const T* x, const T* fill,
           T* out) {
  const int64_t width = layout.width, num_rows = layout.num_rows;
  for_each_task(pool, layout, out, [=](RowReader rows) {
    const Row first = RowReader(rows).next();
    const int64_t member = first.index / num_rows, n = steps[member], distance = std::abs(n);
    const T value = fill[member];
    if (const int64_t count = rows.slots_left() - distance; count > 0) {
      std::copy_n(x + (first.slot + std::max<int64_t>(-n, 0)) * width, count * width,
                  out + (first.slot + std::max<int64_t>(n, 0)) * width);
    }
    while (rows.rows_left() > 0) {
      const Row row = rows.next();
      const int64_t count = std::min(distance, row.size);
      std::fill_n(out + (row.slot + (n < 0 ? row.size - count : 0)) * width, count * width, value);
    }
  });
}

ffi::Error Shift(Pool pool, Offsets offsets, Buffer x, Buffer fill, Buffer n, Output out) {
  return guarded([&] {
    const Layout layout = layout_with_fill(offsets, x, fill, *out);
    if (x.element_count() == 0) return;
    require(n.element_type() == ffi::S32 && n.element_count() == layout.offsets.size(), "n");
    prefer_huge_pages(*out);
    with_word(x, [&](auto word) {
      using T = decltype(word);
      shift(pool, layout, data<const int32_t>(n), data<const T>(x), data<const T>(fill),
            data<T>(*out));
    });
  });
}

// flag ? kept : last. It uses a mask, because the CPU could not predict a branch on the flags.
template <class T>
RAGGED_INLINE T choose(uint8_t flag, T kept, T last) {
  const T mask = T(0) - T(flag != 0);
  return (kept & mask) | (last & ~mask);
}

template <class T>
void fill_forward(Pool& pool, const Layout& layout, bool reverse, const uint8_t* keep, const T* x,
                  const T* fill, T* out) {
  const int64_t width = layout.width, step = reverse ? -width : width;
  const int64_t num_rows = layout.num_rows;
  for_each_task(pool, layout, out, [=](RowReader rows) {
    const T first = fill[RowReader(rows).next().index / num_rows];
    while (rows.rows_left() > 0) {
      const Row row = rows.next();
      int64_t at = (reverse ? row.slot + row.size - 1 : row.slot) * width;
      T last = first;
      for (int64_t i = 0; width == 1 && i < row.size; ++i, at += step) {
        out[at] = last = choose(keep[at], x[at], last);
      }
      for (int64_t i = 0; width > 1 && i < row.size; ++i, at += step) {
        for (int64_t k = at; k < at + width; ++k) {
          out[k] = choose(keep[k], x[k], i == 0 ? first : out[k - step]);
        }
      }
    }
  });
}

ffi::Error FillForward(Pool pool, Offsets offsets, Buffer x, Buffer fill, Buffer keep, Output out,
                       bool reverse) {
  return guarded([&] {
    const Layout layout = layout_with_fill(offsets, x, fill, *out);
    require(keep.element_type() == ffi::PRED, "dtype");
    require(keep.element_count() == x.element_count(), "shape");
    prefer_huge_pages(*out);
    with_word(x, [&](auto word) {
      using T = decltype(word);
      fill_forward(pool, layout, reverse, data<const uint8_t>(keep), data<const T>(x),
                   data<const T>(fill), data<T>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_shift, Shift,
                              bind_rows().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_fill_forward, FillForward,
    bind_rows().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>().Attr<bool>("reverse"));

#pragma GCC visibility pop

}  // namespace ragged
