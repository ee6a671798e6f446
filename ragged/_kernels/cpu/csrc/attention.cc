// Attention within each row, and its gradient. Neither holds more than one block of scores.
//
// A block of queries meets the keys one block at a time. Each query keeps its largest score so far
// (its "peak"), its total of exp(score - peak), and its weighted sum of values. When the peak
// rises, the total and the sum are scaled down to match. The forward pass returns each query's peak
// and the log of its total. From those, the gradient computes each block's weights again.
//
// A block of scores has one row per key and one column per query. So each query has a lane of its
// own, and the softmax needs no sum across the lanes of a vector.
#include <cmath>

#include "attention_blocks.h"

namespace ragged {
namespace {

// The sizes of a block. Its scores take 32 KB, and its queries fit in one strip of a matrix
// product.
template <class T>
constexpr int64_t kQueries = 4 * kLine<T>;
constexpr int64_t kKeys = kDepth;

template <class T>
struct Inputs {
  HeadsIn<T> q, k, v;
  AttentionShape shape;
  int64_t members;
  T scale;

  Inputs(Offsets offsets, Offsets key_offsets, Buffer queries, Buffer keys, Buffer values,
         Dimensions batch, size_t rank, int64_t left, int64_t right, double scale)
      : q(queries, batch, rank), k(keys, batch, rank), v(values, batch, rank), scale(scale) {
    const Dimensions dims = offsets.dimensions(), key_dims = key_offsets.dimensions();
    require(key_dims.size() == rank + 1 && key_dims.back() == dims.back(), "rows");
    require(k.depth == q.depth && v.has_shape(k.capacity, k.heads, v.depth), "shape");
    require(k.heads ? q.heads % k.heads == 0 : q.heads == 0, "heads");
    require(0 <= std::min(left, right) && std::max(left, right) <= INT32_MAX, "window");
    shape = {member_starts(offsets.typed_data(), dims, batch, rank),
             member_starts(key_offsets.typed_data(), key_dims, batch, rank),
             dims.back() - 1,
             q.capacity,
             k.capacity,
             k.heads,
             k.heads ? q.heads / k.heads : 0,
             k.depth + v.depth,
             left,
             right};
    members = shape.query_offsets.size();
  }
};

// What Forward and Backward share: the loops over the blocks, and each block's scores.
template <class T>
class Scorer {
 protected:
  explicit Scorer(const Inputs<T>& in) : in_(in) {}

  // Calls visit(queries, head) for each block of queries, and each query head that uses `key_head`.
  // During the call, `q_` holds the queries times the scale.
  template <class F>
  void for_each_query_block(const Pairs& pairs, int64_t key_head, F visit) {
    loaded_ = {0, 0};
    const int64_t group = in_.shape.group;
    for (int64_t first = pairs.queries.first; first < pairs.queries.end; first += kQueries<T>) {
      const Range queries = pairs.queries.within({first, first + kQueries<T>});
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        in_.q.read(pairs.member, queries, head, q_, in_.scale);
        q_columns_.set_transpose(q_);
        visit(queries, head);
      }
    }
  }

  // Calls visit(keys) for each block of keys that these queries see. During the call, `k_`, `v_`
  // and `scores_` hold that block.
  template <class F>
  void for_each_key_block(const Pairs& pairs, Range queries, int64_t key_head, F visit) {
    const Range seen = pairs.keys_of(queries);
    for (int64_t first = seen.first; first < seen.end; first += kKeys) {
      const Range keys = seen.within({first, first + kKeys});
      if (keys.first != loaded_.first || keys.end != loaded_.end) {
        in_.k.read(pairs.member, keys, key_head, k_), in_.v.read(pairs.member, keys, key_head, v_);
        loaded_ = keys;
      }
      scores_.set_product(k_, q_columns_, in_.q.depth);
      hide_unseen(pairs, queries, keys);
      visit(keys);
    }
  }

  const Inputs<T>& in_;
  Block<T> q_, k_, v_, scores_;

 private:
  // Sets a score to -inf where the key lies outside the query's window.
  void hide_unseen(const Pairs& pairs, Range queries, Range keys) {
    const int64_t n = queries.size(), shift = keys.first - queries.first;
    if (shift - (n - 1) >= pairs.low && shift + keys.size() - 1 <= pairs.high) return;
    for (int64_t j = 0; j < keys.size(); ++j) {
      T* row = scores_.row(j);
      std::fill(row, row + std::clamp<int64_t>(shift + j - pairs.high, 0, n), kLowest<T>);
      std::fill(row + std::clamp<int64_t>(shift + j - pairs.low + 1, 0, n), row + n, kLowest<T>);
    }
  }

  Block<T> q_columns_;
  Range loaded_{};  // The keys that `k_` and `v_` hold.
};

template <class T>
class Forward : Scorer<T> {
 public:
  struct Results {
    HeadsOut<T> out, peak, log_total;
  };

  Forward(const Inputs<T>& in, const Results& results) : Scorer<T>(in), to_(results) {}

  void clear(const Pairs& pairs) {
    for (const HeadsOut<T>& x : {to_.out, to_.peak, to_.log_total}) {
      x.clear(pairs.member, pairs.queries);
    }
  }

  void run(const Pairs& pairs, int64_t key_head, bool) {
    this->for_each_query_block(pairs, key_head, [&](Range queries, int64_t head) {
      // With a peak of -inf, a hidden score would give exp(-inf + inf), which is NaN. A finite one
      // gives it the weight 0.
      std::fill_n(peaks_, kQueries<T>, std::numeric_limits<T>::lowest());
      std::fill_n(totals_, kQueries<T>, 0);
      sums_.start(queries, to_.out.depth);
      this->for_each_key_block(pairs, queries, key_head, [&](Range) {
        to_weights(queries.size());
        sums_.add(queries, this->scores_.matrix().transposed(), this->v_);
      });
      write(pairs.member, queries, head);
    });
  }

 private:
  static constexpr int W = kLanes<T>;

  // Raises the peaks, scales the totals and the sums to match, and turns each score into exp(score
  // - peak).
  RAGGED_ONCE void to_weights(int64_t count) {
    const int64_t keys = this->scores_.rows, width = this->scores_.width;
    for (int64_t i = 0; i < count; i += W) {
      T* column = this->scores_.row(0) + i;
      auto score = [=](int64_t j) { return load(column + j * width); };
      const auto higher = Peak<T>::combine;
      const Vec<T> before = load(peaks_ + i);
      Vec<T> peak = before, total{};
      int64_t j = 0;
      for (; j + 4 <= keys; j += 4) {
        const Vec<T> a = higher(score(j), score(j + 1)), b = higher(score(j + 2), score(j + 3));
        peak = higher(higher(a, b), peak);
      }
      for (; j < keys; ++j) peak = higher(score(j), peak);
      for (j = 0; j < keys; ++j) {
        const Vec<T> weight = exp_nonpositive(score(j) - peak);
        store(column + j * width, weight), total += weight;
      }
      store(peaks_ + i, peak);
      const Vec<T> shrink = exp_nonpositive(before - peak);
      for (int lane = 0; lane < W && i + lane < count; ++lane) {
        double& sum = totals_[i + lane];
        if (sum != 0 && shrink[lane] != 1) sums_.scale(i + lane, shrink[lane]);
        sum = sum * shrink[lane] + total[lane];
      }
    }
  }

  void write(int64_t member, Range queries, int64_t head) {
    T totals[kQueries<T>], logs[kQueries<T>];
    std::copy_n(totals_, kQueries<T>, totals);
    for (int64_t i = 0; i < queries.size(); i += W) {
      store(logs + i, log_at_least_one(load(totals + i)));
    }
    sums_.write(to_.out, member, head, false, [&](int64_t i) { return 1 / totals[i]; });
    for (int64_t i = 0, slot = queries.first; slot < queries.end; ++i, ++slot) {
      const bool sees_none = totals[i] == 0;
      if (sees_none) std::fill_n(to_.out.at(member, slot, head), to_.out.depth, T{});
      *to_.peak.at(member, slot, head) = sees_none ? 0 : peaks_[i];
      *to_.log_total.at(member, slot, head) = sees_none ? 0 : logs[i];
    }
  }

  const Results& to_;
  Sums<T> sums_;
  T peaks_[kQueries<T>];
  double totals_[kQueries<T>];
};

// A name that starts with d is a gradient: `dq` is that of the queries, and `d_out` that of `out`.
template <class T>
class Backward : Scorer<T> {
 public:
  struct Arrays {
    HeadsIn<T> out, peak, log_total, d_out, d_log_total;
    HeadsOut<T> dq, dk, dv;
  };

  Backward(const Inputs<T>& in, const Arrays& arrays) : Scorer<T>(in), x_(arrays) {}

  void clear(const Pairs& pairs) {
    x_.dq.clear(pairs.member, pairs.queries);
    x_.dk.clear(pairs.member, pairs.keys), x_.dv.clear(pairs.member, pairs.keys);
  }

  void run(const Pairs& pairs, int64_t key_head, bool add) {
    const T scale = this->in_.scale;
    dk_.start(pairs.keys, x_.dk.depth), dv_.start(pairs.keys, x_.dv.depth);
    this->for_each_query_block(pairs, key_head, [&](Range queries, int64_t head) {
      read(pairs.member, queries, head);
      dq_.start(queries, x_.dq.depth);
      this->for_each_key_block(pairs, queries, key_head, [&](Range keys) {
        d_scores_.set_product(this->v_, d_out_columns_, x_.dv.depth);
        to_weights(queries.size());
        dv_.add(keys, this->scores_.matrix(), d_out_);
        dk_.add(keys, d_scores_.matrix(), this->q_);  // Those queries are already scaled.
        dq_.add(queries, d_scores_.matrix().transposed(), this->k_);
      });
      dq_.write(x_.dq, pairs.member, head, add, [=](int64_t) { return scale; });
    });
    auto one = [](int64_t) { return T{1}; };
    dk_.write(x_.dk, pairs.member, key_head, add, one);
    dv_.write(x_.dv, pairs.member, key_head, add, one);
  }

 private:
  static constexpr int W = kLanes<T>;

  // Reads what the gradient needs for a block of queries. It sets each query's entry of `means_` to
  // dot(d_out, out) - d_log_total. That dot product is the weighted mean of its weights' gradients.
  RAGGED_ONCE void read(int64_t member, Range queries, int64_t head) {
    auto read_column = [&](const HeadsIn<T>& from, T* to) {
      from.read(member, queries, head, spare_);
      for (int64_t i = 0; i < queries.size(); ++i) to[i] = *spare_.row(i);
    };
    read_column(x_.peak, peaks_), read_column(x_.log_total, logs_);
    read_column(x_.d_log_total, means_);
    x_.d_out.read(member, queries, head, d_out_), x_.out.read(member, queries, head, spare_);
    d_out_columns_.set_transpose(d_out_);
    for (int64_t i = 0; i < queries.size(); ++i) {
      const T *a = d_out_.row(i), *b = spare_.row(i);
      Vec<T> dot{};
      for (int64_t j = 0; j < d_out_.width; j += W) dot += load(a + j) * load(b + j);
      means_[i] = add_lanes<T>(dot) - means_[i];
    }
  }

  // Turns the scores into weights. `d_scores_` holds the gradient of the weights before the call,
  // and that of the scores after it.
  RAGGED_ONCE void to_weights(int64_t count) {
    const int64_t width = this->scores_.width, size = this->scores_.rows * width;
    T *scores = this->scores_.row(0), *slopes = d_scores_.row(0);
    for (int64_t i = 0; i < count; i += W) {
      const Vec<T> peak = load(peaks_ + i), log = load(logs_ + i), mean = load(means_ + i);
      for (int64_t j = i; j < size; j += width) {
        const Vec<T> weight = exp_nonpositive(load(scores + j) - peak - log);
        store(scores + j, weight), store(slopes + j, weight * (load(slopes + j) - mean));
      }
    }
  }

  const Arrays& x_;
  Block<T> d_out_, d_out_columns_, d_scores_, spare_;
  Sums<T> dq_, dk_, dv_;
  T peaks_[kQueries<T>] = {}, logs_[kQueries<T>] = {}, means_[kQueries<T>] = {};
};

size_t batch_rank(Offsets offsets, Buffer result) {
  const size_t rank = offsets.dimensions().size() - 1;
  require(offsets.dimensions().size() > 0 && result.dimensions().size() == rank + 3, "rank");
  return rank;
}

ffi::Error Attention(Pool pool, Offsets offsets, Offsets key_offsets, Buffer q, Buffer k, Buffer v,
                     Output out, Output peak, Output log_total, int64_t left, int64_t right,
                     double scale) {
  return guarded([&] {
    with_float(*out, [&](auto zero) {
      using T = decltype(zero);
      const Inputs<T> in(offsets, key_offsets, q, k, v, out->dimensions(),
                         batch_rank(offsets, *out), left, right, scale);
      auto result = [&](Output x, int64_t depth) {
        return HeadsOut<T>(*x, in.members, in.q.capacity, in.q.heads, depth);
      };
      const typename Forward<T>::Results results{result(out, in.v.depth), result(peak, 1),
                                                 result(log_total, 1)};
      AttentionTasks(in.shape, false).run(pool, [&] { return Forward<T>(in, results); });
    });
  });
}

ffi::Error AttentionGradient(Pool pool, Offsets offsets, Offsets key_offsets, Buffer q, Buffer k,
                             Buffer v, Buffer out, Buffer peak, Buffer log_total, Buffer d_out,
                             Buffer d_log_total, Output dq, Output dk, Output dv, int64_t left,
                             int64_t right, double scale) {
  return guarded([&] {
    with_float(*dq, [&](auto zero) {
      using T = decltype(zero);
      const Dimensions batch = dq->dimensions();
      const size_t rank = batch_rank(offsets, *dq);
      const Inputs<T> in(offsets, key_offsets, q, k, v, batch, rank, left, right, scale);
      auto per_query = [&](Buffer x, int64_t depth) {
        HeadsIn<T> heads(x, batch, rank);
        require(heads.has_shape(in.q.capacity, in.q.heads, depth), "shape");
        return heads;
      };
      auto like = [&](Output x, const HeadsIn<T>& other) {
        return HeadsOut<T>(*x, in.members, other.capacity, other.heads, other.depth);
      };
      const typename Backward<T>::Arrays arrays{per_query(out, in.v.depth),
                                                per_query(peak, 1),
                                                per_query(log_total, 1),
                                                per_query(d_out, in.v.depth),
                                                per_query(d_log_total, 1),
                                                like(dq, in.q),
                                                like(dk, in.k),
                                                like(dv, in.v)};
      AttentionTasks(in.shape, true).run(pool, [&] { return Backward<T>(in, arrays); });
    });
  });
}

auto bind_attention() {
  return ffi::Ffi::Bind()
      .Ctx<Pool>()
      .Arg<Offsets>()
      .Arg<Offsets>()
      .Arg<Buffer>()
      .Arg<Buffer>()
      .Arg<Buffer>();
}

template <class Binding>
auto with_results(Binding binding) {
  return std::move(binding)
      .template Ret<Buffer>()
      .template Ret<Buffer>()
      .template Ret<Buffer>()
      .template Attr<int64_t>("left")
      .template Attr<int64_t>("right")
      .template Attr<double>("scale");
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_attention, Attention, with_results(bind_attention()));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ragged_attention_gradient, AttentionGradient,
    with_results(
        bind_attention().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>().Arg<Buffer>()));

#pragma GCC visibility pop

}  // namespace ragged
