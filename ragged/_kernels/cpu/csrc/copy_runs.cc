// Fills row i with x[starts[i]], x[starts[i] + 1], and so on. A slice of each row is an example.
//
// copy_slots.cc could do this from a list of each slot's source, but for small elements that list
// is as large as the data. Here a short row is copied as one block of a fixed size, which is
// quicker than a copy of varying size. The rows after it then overwrite the excess.
#include <cstring>

#include "ffi.h"
#include "row_walks.h"

namespace ragged {
namespace {

// Copies `size` bytes from x + from, where x has `available` bytes. Zeros stand in for what lies
// past the end of x, and for everything if `from` is negative.
void copy_inside(const char* x, int64_t available, int64_t from, char* to, int64_t size) {
  const int64_t inside = from < 0 ? 0 : std::clamp<int64_t>(available - from, 0, size);
  if (inside > 0) std::memcpy(to, x + from, inside);
  if (inside < size) std::memset(to + inside, 0, size - inside);
}

// `starts` points at the chunk's first row, and `out` at its first slot. An element has `bytes`
// bytes.
template <int64_t kBlock>
void copy_chunk(const Chunk& chunk, int64_t bytes, const char* x, int64_t available,
                const int32_t* starts, char* out) {
  // The last byte of x at which a whole block can start. It is -1 if `out` has no room for the
  // excess.
  const int64_t last = chunk.room * bytes < kBlock ? -1 : available - kBlock;
  for (int64_t i = 0, count = chunk.count, at = 0; i < count; ++i) {
    const int64_t from = starts[i] * bytes, size = chunk.bounds[i + 1] * bytes - at;
    if (size <= kBlock && 0 <= from && from <= last) {
      std::memcpy(out + at, x + from, kBlock);
    } else {
      copy_inside(x, available, from, out + at, size);
    }
    at += size;
  }
}

// The members of the batch may share `x`.
ffi::Error CopyRuns(Pool pool, Offsets offsets, Buffer starts, Buffer x, Output out) {
  return guarded([&] {
    Layout layout = layout_of(offsets, *out, {});
    if (out->element_count() == 0) return;
    const int64_t bytes = layout.width * ffi::ByteWidth(x.element_type()), rows = layout.num_rows;
    require(bytes > 0 && x.element_type() == out->element_type(), "dtype");
    require(starts.element_type() == ffi::S32, "dtype");
    require(starts.element_count() == layout.offsets.size() * rows, "shape");
    const std::vector<const char*> sources = member_elements(offsets, x, *out);
    const int64_t available = x.dimensions()[offsets.dimensions().size() - 1] * bytes;
    prefer_huge_pages(*out);

    const char* const* members = sources.data();
    const int32_t* firsts = data<const int32_t>(starts);
    char* slots = data<char>(*out);
    // From here on the layout counts bytes. A task keeps its number of slots.
    layout.grain = layout.grain_slots(), layout.width = bytes;
    const LongRows long_rows = for_each_chunk(pool, layout, slots, 1, [=](const Chunk& chunk) {
      if (chunk.slots() == 0) return;
      const bool tiny = chunk.slots() * bytes <= chunk.count * 16;
      (tiny ? copy_chunk<32> : copy_chunk<64>)(chunk, bytes, members[chunk.index / rows], available,
                                               firsts + chunk.index, slots + chunk.slot * bytes);
    });
    long_rows.for_each_piece(pool, [=](const LongRows::Piece& piece) {
      const int64_t from = firsts[piece.whole.index] + piece.part.slot - piece.whole.slot;
      copy_inside(members[piece.whole.index / rows], available, from * bytes,
                  slots + piece.part.slot * bytes, piece.part.size * bytes);
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_copy_runs, CopyRuns, bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
