// The linear recurrence state = decay * state + input, along each row.
//
// A row's first state is its first input. The result is the state at each element, or if
// `exclusive` the state before it, starting from 0. Each step needs the one before, so a row is one
// plain loop on one thread. The state is a double, because a float would drift on a long row.
#include "ffi.h"

namespace ragged {
namespace {

// Runs `count` features of one row side by side, at most kMost. The row has `size` elements. The
// first starts at scalar `at`, and each next one `step` scalars further on.
template <int64_t kMost, class T>
RAGGED_INLINE void recur(int64_t size, int64_t at, int64_t step, int64_t count, bool exclusive,
                         const T* decay, const T* input, T* out) {
  double states[kMost];
  for (int64_t k = 0; k < count; ++k) {
    states[k] = input[at + k];
    out[at + k] = exclusive ? 0 : input[at + k];
  }
  if (exclusive && size > 1) {  // Each state is written one slot later, and the last not at all.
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
