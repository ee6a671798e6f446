// Fills each row with consecutive elements of another array, from a start of its own.
//
// It needs no source for each slot, which for small elements would be as large as the data. A short
// row is copied as one block of a fixed size, and the rows after it overwrite the excess.
#include <cstring>

#include "ffi.h"
#include "row_walks.h"

namespace ragged {
namespace {

// Sizes and places are in bytes. What lies outside the source is written as zeros.
void copy_inside(const char* x, int64_t available, int64_t from, char* to, int64_t size) {
  const int64_t inside = from < 0 ? 0 : std::clamp<int64_t>(available - from, 0, size);
  if (inside > 0) std::memcpy(to, x + from, inside);
  if (inside < size) std::memset(to + inside, 0, size - inside);
}

// `starts` and `out` begin at the chunk's first row and first slot.
template <int64_t kBlock>
void copy_chunk(const Chunk& chunk, int64_t bytes, const char* x, int64_t available,
                const int32_t* starts, char* out) {
  // The last place from which a whole block can be read, or none if it cannot be written.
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

// The members of the chunk may share `x`.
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
