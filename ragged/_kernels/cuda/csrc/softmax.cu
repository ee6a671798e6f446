// Logsumexp, softmax and log_softmax within each row. The results of softmax are called "shares".
//
// An element's result needs its row's maximum (the "peak") and the row's sum of exp(x - peak). A
// first pass finds those for the rows that cross tiles, and reads no other row. In the second pass,
// each tile keeps its elements in registers while it finds the same for its other rows, and then
// writes. So a row that lies within a tile is read only once.
#include <cfloat>

#include "crossing.cuh"
#include "row_totals.cuh"

namespace ragged {
namespace {

// A maximum that ignores NaN. The NaN still reaches the result, through the sum of exp(x - peak).
struct Peak {
  using Value = float;
  static RAGGED_DEVICE float identity() { return -FLT_MAX; }
  static RAGGED_DEVICE float combine(float a, float b) { return fmaxf(a, b); }
};

// The peak of some elements, and their sum of exp(x - peak). The peak is never -inf, so the sum is
// 0 if all the elements are -inf.
struct Weight {
  float peak, sum;
};

struct AddWeights {
  using Value = Weight;
  static RAGGED_DEVICE Weight identity() { return {Peak::identity(), 0}; }
  static RAGGED_DEVICE Weight combine(Weight a, Weight b) {
    const Weight high = a.peak > b.peak ? a : b, low = a.peak > b.peak ? b : a;
    return {high.peak, high.sum + low.sum * expf(minus_peak(low.peak, high.peak))};
  }
};

}  // namespace

template <>
constexpr bool kHasNarrow<AddWeights> = true;

namespace {

struct Logits {
  Array x;

  // The order does not matter here, so the stripes need not become runs.
  RAGGED_DEVICE Weight fold(const Tile& tile, int from, int to) const {
    const auto loaded = tile.load<float>(x, from, to);
    const int left = to - from - tile.run;
    const auto items =
        each_item([&](int j) { return j * tile.runs() < left ? loaded[j] : -INFINITY; });
    Weight own = AddWeights::identity();
#pragma unroll
    for (int j = 0; j < kItems; ++j) own.peak = Peak::combine(own.peak, items[j]);
    const float peak = fold_block<Peak>(own.peak, tile.plan.shift);
#pragma unroll
    for (int j = 0; j < kItems; ++j) own.sum += expf(minus_peak(items[j], peak));
    return {peak, fold_block<Sum<float>>(own.sum, tile.plan.shift)};
  }
};

// Template flags choose the results, so that one that is not wanted takes no registers.
template <bool kNarrow, bool kLogSumExp, bool kLogs, bool kShares>
__global__ void __launch_bounds__(kThreads)
    softmax_tiles(Plan general, Array x, Array logsumexp, Array logs, Array shares) {
  const Plan plan = general.specialised<kNarrow>();
  const Tile tile(plan, blockIdx.x);
  const Edges<AddWeights> edges(tile);
  const Weight head = edges.total(tile.first), tail = edges.total(tile.next);
  // How many positions to load. If only logsumexp is wanted, the first pass has already done the
  // rows that cross.
  const int needed = kLogs || kShares                  ? tile.real
                     : tile.head_end < tile.tail_start ? tile.tail_start
                                                       : 0;
  Items<float> gaps{}, weights{}, sums{};
  if (needed > 0) {
    const auto stripes = tile.load<float>(x, 0, needed);
    const uint32_t starts = tile.row_starts();
    const auto items = to_runs(stripes, plan.shift);
    auto peaks = row_totals<Peak>(tile, items, starts, head.peak, tail.peak);
    peaks = each_item([&](int j) { return fmaxf(peaks[j], Peak::identity()); });
    if (kLogSumExp) stage_runs(peaks, plan.shift);
    gaps = each_item([&](int j) { return minus_peak(items[j], peaks[j]); });
    weights = each_item([&](int j) { return expf(gaps[j]); });
    sums = row_totals<Sum<float>>(tile, weights, starts, head.sum, tail.sum);
    if (kLogSumExp) {
      const auto kept = staged_runs<float>(plan.shift);
      stage_runs(each_item([&](int j) { return kept[j] + logf(sums[j]); }), plan.shift);
    }
  }
  if (kLogSumExp) {
    float* results = logsumexp.of<float>(tile.member);
    const float crossed = head.peak + logf(head.sum);
    tile.for_each_row(tile.writes ? tile.ends : 0, [&](int row, int from, int to) {
      results[tile.cell(row)] = row == tile.first.row && tile.first.splits_row() ? crossed
                                : from < to ? bit_cast<float>(tile.staged_at(to - 1))
                                            : -INFINITY;
    });
  }
  // This avoids 0 / 0 and log(0) in a row of -inf. Any other row's sum is at least 1, and does not
  // change.
  sums = each_item([&](int j) { return sums[j] + 1e-30f; });
  if (kLogs) tile.store_runs(each_item([&](int j) { return gaps[j] - logf(sums[j]); }), logs);
  // The quick division is within 2 ulp for any sum that a row can have.
  if (kShares) {
    tile.store_runs(each_item([&](int j) { return __fdividef(weights[j], sums[j]); }), shares);
  }
}

template <bool kNarrow>
auto softmax_kernel(bool logsumexp, bool logs, bool shares) {
  if (logsumexp) {
    return shares ? softmax_tiles<kNarrow, true, false, true>
                  : softmax_tiles<kNarrow, true, false, false>;
  }
  if (!logs) return softmax_tiles<kNarrow, false, false, true>;
  return shares ? softmax_tiles<kNarrow, false, true, true>
                : softmax_tiles<kNarrow, false, true, false>;
}

}  // namespace

void softmax(const Call& call, const Buffer& x, const Buffer* logsumexp, const Buffer* logs,
             const Buffer* shares) {
  require(is_float(x) && (!logsumexp || logsumexp->type == Type::kFloat32), "dtype");
  require(logsumexp ? !logs : logs || shares, "results");
  const Plan plan = cut_into_tiles(call, length_of(call, x), width_of(call, x));
  auto optional = [&](const Buffer* out) {
    require(!out || is_float(*out), "dtype");
    return out ? per_slot(call, plan, *out) : Array{};
  };
  const Array logits = per_slot(call, plan, x);
  fold_crossing_rows<AddWeights, true>(call, plan, Logits{logits});
  launch_tiles(call, softmax_kernel<true>(logsumexp, logs, shares),
               softmax_kernel<false>(logsumexp, logs, shares), plan, logits,
               logsumexp ? per_row(call, plan, *logsumexp) : Array{}, optional(logs),
               optional(shares));
}

}  // namespace ragged
