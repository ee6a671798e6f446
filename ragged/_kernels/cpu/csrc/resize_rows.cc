// Copies each row into a row of another length: cut short, or filled up.
//
// A row is one run of bytes, so it moves as fast as memory does, whatever its dtype.
#include "ffi.h"
#include "row_walks.h"

namespace ragged {
namespace {

// `offsets` are those of the result, and `bounds` those of `x`. With `repeat`, a row is filled up
// with its last element if it has one. Otherwise it is filled up with zeros.
ffi::Error ResizeRows(Pool pool, Offsets offsets, Offsets bounds, Buffer x, Output out,
                      bool repeat) {
  return guarded([&] {
    if (out->element_count() == 0) return;
    Layout layout = layout_of(offsets, *out, {});
    const size_t rank = offsets.dimensions().size() - 1;
    require(x.dimensions().size() > rank && bounds.dimensions().size() == rank + 1, "rank");
    const int64_t size = x.dimensions()[rank], rows = layout.num_rows;
    require_shape(offsets, *out, x, size);
    require(bounds.dimensions().back() == rows + 1, "rows");
    const auto members =
        member_starts(bounds.typed_data(), bounds.dimensions(), out->dimensions(), rank);
    layout.grain = layout.grain_slots();
    const int64_t bytes = layout.width *= ffi::ByteWidth(x.element_type());
    require(bytes > 0 && x.element_type() == out->element_type(), "dtype");
    prefer_huge_pages(*out);

    // Writes the slots of `part`, which lie in the row `whole`.
    auto copy = [&](Row part, Row whole) {
      const int64_t member = whole.index / rows, skipped = part.slot - whole.slot;
      const int32_t* bound = members[member] + whole.index % rows;
      const int64_t start = std::clamp<int64_t>(bound[0], 0, size);
      const int64_t length = std::clamp<int64_t>(bound[1], start, size) - start;
      const char* from = data<const char>(x) + (member * size + start) * bytes;
      char *to = data<char>(*out) + part.slot * bytes, *end = to + part.size * bytes;
      if (const int64_t count = std::min(length - skipped, part.size); count > 0) {
        to = std::copy_n(from + skipped * bytes, count * bytes, to);
      }
      if (!repeat || length == 0 || to == end) return std::fill(to, end, 0);
      // The copies double, so that tiny elements do not move one by one.
      char* filled = std::copy_n(from + (length - 1) * bytes, bytes, to);
      while (filled < end) filled = std::copy_n(to, std::min(filled - to, end - filled), filled);
    };
    const LongRows long_rows =
        for_each_chunk(pool, layout, data<char>(*out), 1, [&](const Chunk& chunk) {
          for (int64_t i = 0; chunk.slots() > 0 && i < chunk.count; ++i) {
            copy(chunk.row(i), chunk.row(i));
          }
        });
    long_rows.for_each_piece(pool,
                             [&](const LongRows::Piece& piece) { copy(piece.part, piece.whole); });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_resize_rows, ResizeRows,
                              ffi::Ffi::Bind()
                                  .Ctx<Pool>()
                                  .Arg<Offsets>()
                                  .Arg<Offsets>()
                                  .Arg<Buffer>()
                                  .Ret<Buffer>()
                                  .Attr<bool>("repeat"));

#pragma GCC visibility pop

}  // namespace ragged
