// Running results along each row, and the linear recurrence state = decay * state + input.
//
// A first pass reads only the tiles' tails, and gives each tile its carry, as crossing.cuh
// explains. The second pass reads each tile, scans it from its carry, and writes it. A reverse scan
// numbers the elements from the other end, and is otherwise the same.
//
// Each step of the recurrence is a function of the state, and composing functions is associative.
// So the recurrence is a scan too.
#include <cfloat>

#include "crossing.cuh"

namespace ragged {
namespace {

// A source is the input of a scan. `load` reads some positions as stripes, and `runs` turns those
// into runs of the operation's values. `result` gives the part of such a value that is written out.
template <class Op, class T = typename Op::Value>
struct Scanned {
  Array x;

  RAGGED_DEVICE Items<T> load(const Tile& tile, int from, int to) const {
    return tile.load<T>(x, from, to);
  }
  static RAGGED_DEVICE Items<T> runs(const Items<T>& stripes, int shift) {
    return to_runs(stripes, shift);
  }
  static RAGGED_DEVICE T result(T value) { return value; }
};

// The function `state -> decay * state + input`.
struct Step {
  float decay, input;
};

struct Compose {
  using Value = Step;
  static RAGGED_DEVICE Step identity() { return {1, 0}; }
  // The product of many decays may underflow to 0 or overflow to inf. Then 0 * inf must not give a
  // NaN that a plain loop would not, so this guards against both.
  static RAGGED_DEVICE Step combine(Step a, Step b) {
    const float decay = a.decay * b.decay;
    const bool vanished = decay == 0 && a.decay != 0 && b.decay != 0;
    const bool stays_zero = a.input == 0 && fabsf(b.decay) == INFINITY;
    return {vanished ? copysignf(FLT_MIN, decay) : decay,
            stays_zero ? b.input : b.decay * a.input + b.input};
  }
};

// The source for the recurrence.
struct Steps {
  Array decay, inputs;

  struct Stripes {
    Items<float> decay, inputs;
  };
  RAGGED_DEVICE Stripes load(const Tile& tile, int from, int to) const {
    return {tile.load<float>(decay.of<float>(tile.member), from, to),
            tile.load<float>(inputs.of<float>(tile.member), from, to)};
  }
  static RAGGED_DEVICE Items<Step> runs(const Stripes& stripes, int shift) {
    const auto decay = to_runs(stripes.decay, shift), inputs = to_runs(stripes.inputs, shift);
    return each_item([&](int j) { return Step{decay[j], inputs[j]}; });
  }
  static RAGGED_DEVICE float result(Step step) { return step.input; }
};

// Lets fold_crossing_rows fold a source.
template <class Op, class Source>
struct Tails {
  Source source;

  RAGGED_DEVICE auto fold(const Tile& tile, int from, int to) const {
    return fold_runs<Op>(tile, Source::runs(source.load(tile, from, to), tile.plan.shift),
                         to - from);
  }
};

template <bool kNarrow, class Op, class Source>
__global__ void __launch_bounds__(kThreads)
    scan_tiles(Plan general, Source source, bool exclusive, Array out) {
  const Plan plan = general.specialised<kNarrow, true>();
  const Tile tile(plan, blockIdx.x);
  Items<decltype(Source::result(Op::identity()))> results{};
  if (tile.real > 0) {
    const auto stripes = source.load(tile, 0, tile.real);
    const auto carry = Edges<Op>(tile).carry();
    const uint32_t starts = tile.row_starts();
    auto items = Source::runs(stripes, plan.shift);
    const auto before = scan_runs<Op>(items, starts, plan.shift, carry);
    results = each_item([&](int j) { return Source::result(items[j]); });
    if (exclusive) {
      results = each_item([&](int j) {
        return Source::result(starts >> j & 1 ? Op::identity() : j ? items[j - 1] : before);
      });
    }
  }
  tile.store_runs(results, out);
}

template <class Op, class Source>
void scan_source(const Call& call, const Plan& plan, Source source, bool exclusive,
                 const Buffer& out) {
  fold_crossing_rows<Op, false>(call, plan, Tails<Op, Source>{source});
  launch_tiles(call, scan_tiles<kHasNarrow<Op>, Op, Source>, scan_tiles<false, Op, Source>, plan,
               source, exclusive, per_slot(call, plan, out));
}

}  // namespace

void scan(const Call& call, std::string_view op, bool reverse, bool exclusive, const Buffer& x,
          const Buffer& out) {
  require(x.type == out.type && (is_float(x) || x.type == Type::kInt32), "dtype");
  const Plan plan = cut_into_tiles(call, length_of(call, x), width_of(call, x), reverse);
  auto run = [&](auto chosen) {
    using Op = decltype(chosen);
    scan_source<Op>(call, plan, Scanned<Op>{per_slot(call, plan, x)}, exclusive, out);
  };
  op == "logsumexp" && is_float(x) ? run(LogSumExp{}) : with_op(op, x.type, run);
}

void recurrence(const Call& call, bool reverse, bool exclusive, const Buffer& decay,
                const Buffer& inputs, const Buffer& out) {
  for (const Buffer* x : {&decay, &inputs, &out}) require(x->type == Type::kFloat32, "dtype");
  const Plan plan = cut_into_tiles(call, length_of(call, out), width_of(call, out), reverse);
  const Steps steps{per_slot(call, plan, decay), per_slot(call, plan, inputs)};
  scan_source<Compose>(call, plan, steps, exclusive, out);
}

}  // namespace ragged
