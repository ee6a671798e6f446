// Copies each row into a row of another length, which cuts it short or pads it.
//
// A row is one run of bytes, so it takes one plain copy, whatever its dtype. A very long row is cut
// into pieces for the threads to share.
#include "ffi.h"
#include "row_walks.h"

namespace ragged {
namespace {

// `offsets` are those of the result, and `bounds` those of `x`. With `repeat`, a row is padded with
// its last element. An empty row, or any row without `repeat`, is padded with zeros.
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
    // From here on the layout counts bytes. A task keeps its number of slots.
    layout.grain = layout.grain_slots();
    const int64_t bytes = layout.width *= ffi::ByteWidth(x.element_type());
    require(bytes > 0 && x.element_type() == out->element_type(), "dtype");
    prefer_huge_pages(*out);

    // Writes `part`, which is the row `whole` of the result or a piece of it.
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
      // Each copy doubles the padding so far, so that small elements are not copied one by one.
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
