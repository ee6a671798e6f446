// Repeats each row's value over the row's slots.
//
// The kernel copies the bytes as unsigned words, so one loop serves every dtype. A short row is
// written as one whole vector, which needs no branch on its length. The rows after it then
// overwrite the excess.
#include "ffi.h"
#include "row_walks.h"

namespace ragged {
namespace {

// Fills one row. T is an unsigned word, and an element is `width` of them.
template <class T>
RAGGED_INLINE void fill(Row row, int64_t width, const T* per_row, T* out) {
  const T* element = per_row + row.index * width;
  if constexpr (sizeof(T) >= 4) {
    if (width <= kLanes<T>) {
      return for_each_span<T>(row, width, false, [=](auto span, int64_t) {
        span.write(out, [v = span.load_one(element)](auto) { return v; });
      });
    }
  } else if (width == 1) {
    return void(std::fill_n(out + row.slot, row.size, *element));
  }
  for (int64_t i = 0; i < row.size; ++i) std::copy_n(element, width, out + (row.slot + i) * width);
}

template <class T>
void broadcast(Pool& pool, const Layout& layout, const T* per_row, T* out) {
  const int64_t width = layout.width;
  const LongRows long_rows =
      for_each_chunk(pool, layout, out, 1, [=](const Chunk& chunk) RAGGED_ONCE {
        if (chunk.slots() == 0) return;
        if constexpr (sizeof(T) >= 4) {
          if (width == 1 && is_roomy<T>(chunk)) {
            return TinyRows<T>{chunk}.spread(per_row + chunk.index, out + chunk.slot);
          }
        }
        for (int64_t i = 0; i < chunk.count; ++i) fill(chunk.row(i), width, per_row, out);
      });
  long_rows.for_each_piece(pool, [=](const LongRows::Piece& piece) {
    fill({piece.whole.index, piece.part.slot, piece.part.size}, width, per_row, out);
  });
}

// Fills each member's padding with its first element. If it has no element, the padding stays zero.
template <class T>
void pad_with_first(const Layout& layout, T* out) {
  const int64_t width = layout.width;
  for (const int64_t total : element_counts(layout)) {
    if (total > 0) fill({0, total, layout.capacity - total}, width, out, out);
    out += layout.capacity * width;
  }
}

template <bool kPadWithFirst>
ffi::Error Broadcast(Pool pool, Offsets offsets, Buffer per_row, Output out) {
  return guarded([&] {
    Layout layout = layout_of(offsets, *out, {}, &per_row);
    const int64_t bytes = layout.width * ffi::ByteWidth(per_row.element_type());
    require(bytes > 0, "dtype");
    prefer_huge_pages(*out);
    auto as = [&](auto word) {
      using T = decltype(word);
      layout.width = bytes / sizeof(T);
      broadcast(pool, layout, data<const T>(per_row), data<T>(*out));
      if (kPadWithFirst) pad_with_first(layout, data<T>(*out));
    };
    if (bytes % 8 == 0) return as(uint64_t{});
    if (bytes % 4 == 0) return as(uint32_t{});
    if (bytes % 2 == 0) return as(uint16_t{});
    as(uint8_t{});
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_broadcast, Broadcast<false>, bind_rows().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_broadcast_over_padding, Broadcast<true>,
                              bind_rows().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
