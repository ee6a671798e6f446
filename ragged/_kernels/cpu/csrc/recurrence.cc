// HEADER
#include "ffi.h"

namespace ragged {
namespace {

// Along each row: state = decay * state + input, where the first state is the first input. The
// result is each state, or if `exclusive` the one before it. `count` features go side by side.
template <int64_t kMost, class T>
RAGGED_INLINE void recur(int64_t size, int64_t at, int64_t step, int64_t count, bool exclusive,
                         const T* decay, const T* input, T* out) {
  double states[kMost];  // A float32 state would drift on long rows.
  for (int64_t k = 0; k < count; ++k) {
    states[k] = input[at + k];
    out[at + k] = exclusive ? 0 : input[at + k];
  }
  if (exclusive && size > 1) {  // All but the last result land one slot later.
    for (int64_t k = 0; k < count; ++k) out[at + step + k] = input[at + k];
  }
  const int64_t later = exclusive ? step : 0;
  for (int64_t i = 1 + exclusive; i < size; ++i) {
    at += step;
    for (int64_t k = 0; k < count; ++k) {
      out[at + later + k] = T(states[k] = decay[at + k] * states[k] + input[at + k]);
    }
  }
}

template <class T>
void recurrence(Pool& pool, const Layout& layout, bool reverse, bool exclusive, const T* decay,
                const T* input, T* out) {
  constexpr int64_t kMost = 256;
  const int64_t width = layout.width, step = reverse ? -width : width;
  for_each_row(pool, layout, out, [=](Row row) {
    if (row.size == 0) return;
    const int64_t at = (reverse ? row.slot + row.size - 1 : row.slot) * width;
    if (width == 1) return recur<1>(row.size, at, step, 1, exclusive, decay, input, out);
    for (int64_t k = 0; k < width; k += kMost) {
      recur<kMost>(row.size, at + k, step, std::min(kMost, width - k), exclusive, decay, input,
                   out);
    }
  });
}

ffi::Error Recurrence(Pool pool, Offsets offsets, Buffer decay, Buffer input, Output out,
                      bool reverse, bool exclusive) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, input, {decay, *out});
    prefer_huge_pages(*out);
    with_float(input, [&](auto zero) {
      using T = decltype(zero);
      recurrence(pool, layout, reverse, exclusive, data<const T>(decay), data<const T>(input),
                 data<T>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_recurrence, Recurrence,
    bind_rows().Arg<Buffer>().Ret<Buffer>().Attr<bool>("reverse").Attr<bool>("exclusive"));

#pragma GCC visibility pop

}  // namespace ragged
