// The derivative of log_softmax, and its transpose. `shares` is the softmax. Within each row:
//
//   the derivative is  y - sum(shares * y), which centres y on its weighted mean;
//   the transpose is   y - shares * sum(y).
//
// As in softmax.cu, a first pass sums only the rows that cross tiles. Each tile then keeps its
// elements in registers while it sums its other rows, so those are read only once.
#include "crossing.cuh"
#include "row_totals.cuh"

namespace ragged {
namespace {

struct Centred {
  Array shares, y;
  bool transposed;

  RAGGED_DEVICE Items<float> load(const Tile& tile, const Array& x, int from, int to) const {
    return tile.load<float>(x.of<float>(tile.member), from, to);
  }

  RAGGED_DEVICE float fold(const Tile& tile, int from, int to) const {
    auto terms = load(tile, y, from, to);
    if (!transposed) {
      const auto factors = load(tile, shares, from, to);
      terms = each_item([&](int j) { return factors[j] * terms[j]; });
    }
    return fold_runs<Sum<float>>(tile, to_runs(terms, tile.plan.shift), to - from);
  }
};

template <bool kNarrow>
__global__ void __launch_bounds__(kThreads) centre_tiles(Plan general, Centred source, Array out) {
  const Plan plan = general.specialised<kNarrow>();
  const Tile tile(plan, blockIdx.x);
  Items<float> results{};
  if (tile.real > 0) {
    const auto shares = source.load(tile, source.shares, 0, tile.real);
    const auto y = source.load(tile, source.y, 0, tile.real);
    const Edges<Sum<float>> edges(tile);
    const float head = edges.total(tile.first), tail = edges.total(tile.next);
    const uint32_t starts = tile.row_starts();
    const auto terms =
        each_item([&](int j) { return source.transposed ? y[j] : shares[j] * y[j]; });
    const auto sums = to_stripes(
        row_totals<Sum<float>>(tile, to_runs(terms, plan.shift), starts, head, tail), plan.shift);
    results =
        each_item([&](int j) { return y[j] - (source.transposed ? shares[j] : 1) * sums[j]; });
  }
  tile.store(results, out.of<float>(tile.member));
}

}  // namespace

void centre(const Call& call, bool transposed, const Buffer& shares, const Buffer& y,
            const Buffer& out) {
  for (const Buffer* x : {&shares, &y, &out}) require(x->type == Type::kFloat32, "dtype");
  const Plan plan = cut_into_tiles(call, length_of(call, y), width_of(call, y));
  const Centred source{per_slot(call, plan, shares), per_slot(call, plan, y), transposed};
  fold_crossing_rows<Sum<float>, true>(call, plan, source);
  launch_tiles(call, centre_tiles<true>, centre_tiles<false>, plan, source,
               per_slot(call, plan, out));
}

}  // namespace ragged
