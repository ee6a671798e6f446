// Copies x[sources[i]] to each slot i, and sets the padding to zero.
//
// An operation that moves elements lists the source of each slot once, and then calls this kernel
// for each field. The rows do not matter here, so the threads take equal ranges of slots. A source
// that is out of range reads the last slot of x, so the kernels that list sources need not check
// them.
#include <cstring>

#include "ffi.h"

namespace ragged {
namespace {

// Unsigned, so that one comparison clamps a source that is negative or too large.
using Slot = uint32_t;

// `bytes` is the size of an element. For common sizes it is a Constant, so that memcpy is one move.
template <class Bytes>
void copy_elements(const Slot* sources, int64_t count, const char* x, Slot last, Bytes bytes,
                   char* out) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * bytes, x + int64_t{std::min(sources[i], last)} * bytes, bytes);
  }
}

template <int64_t kSize>
using Constant = std::integral_constant<int64_t, kSize>;

// `sources` is [*batch, lists, capacity], and `which` chooses the list. The members of the batch
// may share `sources`, and they may share `x`.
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

    const std::vector<int64_t> totals = element_counts(layout);
    const int64_t grain = layout.grain_slots(), pieces = (capacity + grain - 1) / grain;
    parallel_for(pool, members * pieces, out->element_count() / kGrain, [&](int64_t index) {
      const int64_t member = index / pieces, start = index % pieces * grain;
      const int64_t slots = std::min(grain, capacity - start), slot = member * capacity + start;
      const int64_t count = size ? std::clamp<int64_t>(totals[member] - start, 0, slots) : 0;
      char* to = data<char>(*out) + slot * bytes;
      std::memset(to + count * bytes, 0, (slots - count) * bytes);
      auto copy = [&](auto element) {
        copy_elements(lists[member] + which * capacity + start, count, elements[member], size - 1,
                      element, to);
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

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_copy_slots, CopySlots,
                              bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<int64_t>("which"));

#pragma GCC visibility pop

}  // namespace ragged
