// Adds each element to the total that its id names. The ids come in any order.
//
// Adding one term at a time would drift. So a total of floats is kept in a double, and a total of
// doubles keeps its rounding errors in a second double. The elements are cut into parts for the
// threads, each with totals of its own. The cuts depend on the shapes alone.
#include <cmath>

#include "ffi.h"

namespace ragged {
namespace {

struct WideTotal {
  double sum;

  void add(double x) { sum += x; }
  void add(WideTotal other) { sum += other.sum; }
  double value() const { return sum; }
};

// Knuth's two-sum finds the exact error of each addition.
struct ExactTotal {
  double sum, error;

  void add(double x) {
    const double next = sum + x, taken = next - sum;
    error += (sum - (next - taken)) + (x - taken);
    sum = next;
  }
  void add(ExactTotal other) { add(other.sum), error += other.error; }
  double value() const { return std::isfinite(sum) ? sum + error : sum; }
};

// A part has this many elements per total, or more. Otherwise merging would cost too much.
constexpr int64_t kTermsPerTotal = 8, kMostParts = 16;

template <class T>
void sum_by_id(Pool& pool, const Layout& layout, const int32_t* ids, const T* x, int64_t size,
               T* out) {
  using Total = std::conditional_t<sizeof(T) == 4, WideTotal, ExactTotal>;
  const int64_t width = layout.width, cells = size * width, capacity = layout.capacity;
  const std::vector<int64_t> counts = totals_of(layout);
  const int64_t members = counts.size(), threads = members * (capacity * width + cells) / kGrain;
  int64_t parts = 1;
  while (parts < kMostParts &&
         capacity * width >= 2 * parts * std::max(kGrain, kTermsPerTotal * cells)) {
    parts *= 2;
  }
  // With one part, each thread takes a range of the totals, which leaves their order of terms.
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

// An id outside the result is dropped.
ffi::Error SumById(Pool pool, Offsets offsets, Buffer ids, Buffer x, Output out) {
  return guarded([&] {
    if (out->element_count() == 0) return;
    const Layout layout = layout_of(offsets, x, {});
    require(out->dimensions().size() == x.dimensions().size(), "rank");
    const int64_t size = out->dimensions()[offsets.dimensions().size() - 1];
    require_shape(offsets, x, *out, size);
    require(size <= INT32_MAX && ids.element_count() * layout.width == x.element_count(), "shape");
    require(ids.element_type() == ffi::S32 && x.element_type() == out->element_type(), "dtype");
    with_float(x, [&](auto zero) {
      using T = decltype(zero);
      sum_by_id(pool, layout, data<const int32_t>(ids), data<const T>(x), size, data<T>(*out));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_sum_by_id, SumById, bind_rows().Arg<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
