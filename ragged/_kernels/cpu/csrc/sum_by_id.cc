// Adds each element to the total that its id names. The ids may come in any order.
//
// A plain running sum would lose accuracy, so sum_by_id keeps each total in a more precise form
// from totals.h. It cuts the elements into parts for the threads. Each part has a full set of
// totals, and the sets are added at the end. The cuts depend only on the shapes, so the result is
// the same for any number of threads.
//
// add_by_id gives the same sums, and is quicker where most totals get few terms. It adds straight
// into the result, as scatter.h describes.
#include "ffi.h"
#include "scatter.h"
#include "totals.h"

namespace ragged {
namespace {

// A part has at least kTermsPerTotal elements per total. With fewer, adding up the parts would cost
// too much.
constexpr int64_t kTermsPerTotal = 8, kMostParts = 16;

template <class T>
void sum_by_id(Pool& pool, const Layout& layout, const int32_t* ids, const T* x, int64_t size,
               T* out) {
  using Total = TotalOf<T>;
  const int64_t width = layout.width, cells = size * width, capacity = layout.capacity;
  const std::vector<int64_t> counts = element_counts(layout);
  const int64_t members = counts.size(), threads = members * (capacity * width + cells) / kGrain;
  int64_t parts = 1;
  while (parts < kMostParts &&
         capacity * width >= 2 * parts * std::max(kGrain, kTermsPerTotal * cells)) {
    parts *= 2;
  }
  // If there is only one part, each thread takes a range of the totals. That does not change the
  // order in which any total receives its terms.
  const int64_t ranges = parts > 1 || width < 8 || threads < 2
                             ? 1
                             : std::max<int64_t>(1, pool.num_threads() / members);
  const std::unique_ptr<Total[]> totals(new Total[members * parts * cells]);
  parallel_for(pool, members * parts * ranges, threads, [&](int64_t job) {
    const int64_t range = job % ranges, part = job / ranges % parts, member = job / ranges / parts;
    const uint32_t first = size * range / ranges, count = size * (range + 1) / ranges - first;
    Total* own = totals.get() + job / ranges * cells + first * width;
    std::fill_n(own, count * width, Total{});
    const int64_t base = member * capacity;
    const int64_t end = base + std::min(counts[member], capacity * (part + 1) / parts);
    auto add = [=](auto features) {
      for (int64_t i = base + capacity * part / parts; i < end; ++i) {
        const uint32_t id = uint32_t(ids[i]) - first;
        if (id >= count) continue;
        for (int64_t j = 0; j < features; ++j) own[id * features + j].add(x[i * features + j]);
      }
    };
    width == 1 ? add(std::integral_constant<int64_t, 1>{}) : add(width);
  });
  const int64_t pieces = (cells + kGrain - 1) / kGrain;
  parallel_for(pool, members * pieces, threads, [&](int64_t job) {
    const int64_t member = job / pieces, start = job % pieces * kGrain;
    const int64_t end = std::min(start + kGrain, cells);
    Total* all = totals.get() + member * parts * cells;
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t i = start; i < end; ++i) all[i].add(all[part * cells + i]);
    }
    for (int64_t i = start; i < end; ++i) out[member * cells + i] = T(all[i].value());
  });
}

template <class T>
void add_by_id(Pool& pool, const Layout& layout, const int32_t* ids, const T* x, int64_t size,
               T* out) {
  const int64_t width = layout.width, capacity = layout.capacity;
  const std::vector<int64_t> counts = element_counts(layout);
  scatter_into(pool, out, counts.size(), size, width, capacity, [&](int64_t member, auto add) {
    for (int64_t i = member * capacity, end = i + counts[member]; i < end; ++i) {
      add(ids[i], T(1), x + i * width);
    }
  });
}

// An element whose id is out of range is left out.
template <bool kInPlace>
ffi::Error SumById(Pool pool, Offsets offsets, Buffer ids, Buffer x, Output out) {
  return guarded([&] {
    if (out->element_count() == 0) return;
    const Layout layout = layout_of(offsets, x, {});
    require(out->dimensions().size() == x.dimensions().size(), "rank");
    const int64_t size = out->dimensions()[offsets.dimensions().size() - 1];
    require_shape(offsets, x, *out, size);
    require(size <= INT32_MAX && ids.element_count() * layout.width == x.element_count(), "shape");
    require(ids.element_type() == ffi::S32 && x.element_type() == out->element_type(), "dtype");
    if (kInPlace) prefer_huge_pages(*out);
    with_float(x, [&](auto zero) {
      using T = decltype(zero);
      const auto run = kInPlace ? add_by_id<T> : sum_by_id<T>;
      run(pool, layout, data<const int32_t>(ids), data<const T>(x), size, data<T>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_sum_by_id, SumById<false>,
                              bind_rows().Arg<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_add_by_id, SumById<true>,
                              bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
