// Repeats each row's value over the row's slots.
//
// Each row puts its value at its first position in the tile, and a scan copies it to the rest. A
// row that crosses tiles does so in each of them, so one pass is enough.
//
// gather_dot computes out[slot] = dot(table[indices[slot]], per_row[row]). It is here because it
// finds each slot's row in the same way, by repeating the rows' numbers.
#include "table.cuh"
#include "tile.cuh"

namespace ragged {
namespace {

// Gives each item value(row) for its row, arranged as runs. The tile must have elements.
template <class Value>
RAGGED_DEVICE Items<uint32_t> repeat(const Tile& tile, Value value) {
  // Offsets that are not sorted may leave positions unwritten. Clearing them first keeps an earlier
  // kernel's data out of the result.
  stage_runs(Items<uint32_t>{}, tile.plan.shift);
  const int rows = min(tile.ends + 1, tile.plan.rows - tile.first.row);
  tile.for_each_row(rows, [&](int row, int from, int to) {
    if (from < to) tile.staged_at(from) = value(row);
  });
  const uint32_t starts = tile.row_starts();  // Its barriers also complete the staged values.
  auto items = staged_runs<uint32_t>(tile.plan.shift);
  scan_runs<First<uint32_t>>(items, starts | (tile.run == 0), tile.plan.shift);
  return items;
}

// Without the 4, the compiler spills registers in order to fit more blocks on a multiprocessor.
template <bool kNarrow, class Word>
__global__ void __launch_bounds__(kThreads, 4)
    broadcast_tiles(Plan general, Array per_row, bool over_padding, Array out) {
  const Plan plan = general.specialised<kNarrow>();
  const Tile tile(plan, blockIdx.x);
  const Word* values = per_row.of<Word>(tile.member);
  auto value = [&](int row) { return uint32_t(values[tile.cell(row)]); };
  Items<uint32_t> stripes{};
  if (tile.real > 0) stripes = to_stripes(repeat(tile, value), plan.shift);
  uint32_t fill = 0;
  // With `over_padding`, the padding gets the value of the first row that is not empty.
  if (over_padding && tile.real < tile.slots && tile.rows.total() > 0) {
    fill = value(tile.rows.search(0, plan.rows - 1, [](int, int end) { return end > 0; }));
  }
  tile.store(stripes, out.of<Word>(tile.member), fill);
}

// The threads that hold the same slots divide the features among them, and then add up their sums.
__global__ void __launch_bounds__(kThreads)
    dot_tiles(Plan general, Lookup lookup, Array per_row, Array out) {
  const Plan plan = general.specialised<false>();
  const Tile tile(plan, blockIdx.x);
  const int columns = 1 << plan.shift;
  Items<float> dots{};
  if (tile.real > 0 && lookup.last >= 0) {
    const auto rows = to_stripes(repeat(tile, [](int row) { return uint32_t(row); }), plan.shift);
    const int32_t* indices = lookup.indices.of<int32_t>(tile.member);
    const auto entries =
        tile.fetch(0, tile.real, [&](int at) { return lookup.entry(indices[at]); });
    const float* factors = per_row.of<float>(tile.member);
    lookup.table.with_part<float>(tile.member, [&](const auto* table) {
      for (int64_t feature = tile.column; feature < plan.width; feature += columns) {
        dots = each_item([&](int j) {
          return dots[j] + float(table[int64_t(entries[j]) * plan.width + feature]) *
                               factors[int64_t(rows[j]) * plan.width + feature];
        });
      }
    });
    for (int distance = 1; distance < columns; distance *= 2) {
      dots = each_item([&](int j) { return dots[j] + from_lane(dots[j], threadIdx.x ^ distance); });
    }
  }
  float* results = out.of<float>(tile.member) + tile.first.slot;
#pragma unroll
  for (int j = 0; j < kItems; ++j) {
    const int at = j * tile.runs() + tile.run;
    if (tile.column == 0 && at < tile.slots) results[at] = at < tile.real ? dots[j] : 0;
  }
}

}  // namespace

void broadcast(const Call& call, bool over_padding, const Buffer& values, const Buffer& out) {
  const int bytes = out.item_bytes;
  require(values.item_bytes == bytes && (bytes == 1 || bytes == 2 || bytes == 4), "dtype");
  const Plan plan = cut_into_tiles(call, length_of(call, out), width_of(call, out));
  const auto wide = bytes == 4   ? broadcast_tiles<false, uint32_t>
                    : bytes == 2 ? broadcast_tiles<false, uint16_t>
                                 : broadcast_tiles<false, uint8_t>;
  launch_tiles(call, bytes == 4 ? broadcast_tiles<true, uint32_t> : wide, wide, plan,
               per_row(call, plan, values), over_padding, per_slot(call, plan, out));
}

void gather_dot(const Call& call, const Buffer& indices, const Buffer& table, const Buffer& factors,
                const Buffer& out) {
  require(is_float(table) && factors.type == Type::kFloat32 && out.type == factors.type, "dtype");
  Plan plan = cut_into_tiles(call, length_of(call, indices), width_of(call, table));
  plan.slices = 1;  // One block covers all the features.
  launch(call, dot_tiles, plan.blocks(), plan, Lookup(call, plan, indices, table),
         per_row(call, plan, factors), array_of(call, out, plan.capacity, 1));
}

}  // namespace ragged
