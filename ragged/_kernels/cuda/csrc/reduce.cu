// Reduces each row. gather_sum is here too, as a sum whose terms are looked up in a table.
//
// Each tile scans its terms, restarting at each row, so a row's result is the scan's value at its
// last position. That costs the same for any lengths of rows, and keeps both the reads and the
// writes coalesced. The scan also gives the folds of the tile's head and tail, from which
// crossing.cuh then completes the rows that cross tiles. So every term is read only once.
#include "crossing.cuh"
#include "table.cuh"

namespace ragged {
namespace {

// The terms of `reduce`: the elements of x, with the identity where `where` is false.
template <class Op, class T = typename Op::Value>
struct Elements {
  Array x, where;
  bool flag_per_feature;

  RAGGED_DEVICE Items<T> load(const Tile& tile) const {
    const Items<T> items = x.with_part<T, true>(
        tile.member, [&](const auto* part) { return tile.load<T>(part, 0, tile.real); });
    if (!where.data) return items;
    const uint8_t* flags = where.of<uint8_t>(tile.member);
    const auto keep = tile.fetch(
        0, tile.real, [&](int slot) { return flags[flag_per_feature ? tile.cell(slot) : slot]; });
    return each_item([&](int j) { return keep[j] ? items[j] : Op::identity(); });
  }
};

// The terms of gather_sum: weights[slot] * table[indices[slot]].
template <class T>
struct Gathered {
  Lookup lookup;
  Array weights;

  RAGGED_DEVICE Items<T> load(const Tile& tile) const {
    if (lookup.last < 0) return weigh(tile, {});
    const int32_t* indices = lookup.indices.of<int32_t>(tile.member);
    const auto entries = tile.fetch(0, tile.real, [&](int slot) { return indices[slot]; });
    return weigh(tile, lookup.table.with_part<T>(tile.member, [&](const auto* table) {
      return each_item([&](int j) { return T(table[tile.cell(lookup.entry(entries[j]))]); });
    }));
  }

  RAGGED_DEVICE Items<T> weigh(const Tile& tile, const Items<T>& items) const {
    if (!weights.data) return items;
    const T* own = weights.of<T>(tile.member);
    const auto factors = tile.fetch(0, tile.real, [&](int slot) { return own[slot]; });
    return each_item([&](int j) { return Prod<T>::combine(factors[j], items[j]); });
  }
};

template <bool kNarrow, class Op, class Terms, class T = typename Op::Value>
__global__ void __launch_bounds__(kThreads) reduce_tiles(Plan general, Terms terms, Array out) {
  const Plan plan = general.specialised<kNarrow>();
  const Tile tile(plan, blockIdx.x);
  if (tile.real > 0) {
    const Items<T> stripes = terms.load(tile);
    const uint32_t starts = tile.row_starts();
    Items<T> items = to_runs(stripes, plan.shift);
    scan_runs<Op>(items, starts, plan.shift);
    stage_runs(items, plan.shift);
  }
  auto result = [&](int from, int to) {
    return from < to ? bit_cast<T>(tile.staged_at(to - 1)) : Op::identity();
  };
  T* results = out.of<T>(tile.member);
  tile.for_each_row(tile.writes ? tile.ends : 0,
                    [&](int row, int from, int to) { results[tile.cell(row)] = result(from, to); });
  Edges<Op>(tile).save(result(0, tile.head_end), result(tile.tail_start, tile.real));
}

template <class Op, class Terms>
void reduce_terms(const Call& call, const Plan& plan, Terms terms, const Buffer& out) {
  require(out.type == Type::kFloat32 || out.type == Type::kInt32, "dtype");
  const Array results = per_row(call, plan, out);
  launch_tiles(call, reduce_tiles<kHasNarrow<Op>, Op, Terms>, reduce_tiles<false, Op, Terms>, plan,
               terms, results);
  join_edges<Op>(call, plan, results);
}

}  // namespace

void reduce(const Call& call, std::string_view op, const Buffer& x, const Buffer* where,
            const Buffer& out) {
  require(is_float(x) ? out.type == Type::kFloat32 : x.type != Type::kOther, "dtype");
  require(!where || where->type == Type::kBool, "dtype");
  const Plan plan = cut_into_tiles(call, length_of(call, x), width_of(call, x));
  const bool per_feature = where && width_of(call, *where) != 1;
  const Array flags =
      where ? array_of(call, *where, plan.capacity, per_feature ? plan.width : 1) : Array{};
  with_op(op, out.type, [&](auto chosen) {
    using Op = decltype(chosen);
    reduce_terms<Op>(call, plan, Elements<Op>{per_slot(call, plan, x), flags, per_feature}, out);
  });
}

void gather_sum(const Call& call, const Buffer& indices, const Buffer& table, const Buffer& weights,
                const Buffer& out) {
  const bool integers = out.type == Type::kInt32;
  require(weights.type == out.type && (integers ? table.type == out.type : is_float(table)),
          "dtype");
  const Plan plan = cut_into_tiles(call, length_of(call, indices), width_of(call, table));
  const Lookup lookup(call, plan, indices, table);
  // Weights of length 0 mean that every weight is 1.
  const Array factors =
      length_of(call, weights) ? array_of(call, weights, plan.capacity, 1) : Array{};
  if (integers)
    return reduce_terms<Sum<int32_t>>(call, plan, Gathered<int32_t>{lookup, factors}, out);
  reduce_terms<Sum<float>>(call, plan, Gathered<float>{lookup, factors}, out);
}

}  // namespace ragged
