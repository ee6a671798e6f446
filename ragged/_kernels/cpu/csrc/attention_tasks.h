// Divides attention among the threads. The tasks depend on the offsets but not on the number of
// threads, so the result does not either.
//
// Short rows are joined into one task, and a longer row is divided by heads. The queries of a very
// long row are also cut into parts.
//
// The gradient writes to the keys as well as to the queries, so it cuts both into parts, and no two
// threads may work on the same part at once. It therefore runs in rounds. In round r, part i of the
// queries meets part (i + r) % parts of the keys.
#pragma once

#include "rows.h"

namespace ragged {

struct Range {
  int64_t first, end;

  int64_t size() const { return std::max<int64_t>(0, end - first); }
  Range within(Range other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
  // Part i of `count` nearly equal parts. Each size but the last is a multiple of 16.
  Range part(int64_t i, int64_t count) const {
    auto cut = [&](int64_t i) { return i == count ? end : first + (size() * i / count & -16); };
    return {cut(i), cut(i + 1)};
  }
};

// The slots of one row, or of a part of it. The query in slot i sees the key in slot j if
// low <= j - i <= high.
struct Pairs {
  int64_t member;
  Range queries, keys;
  int64_t low, high;

  // The keys that at least one of these queries sees.
  Range keys_of(Range some) const {
    return some.size() ? keys.within({some.first + low, some.end + high}) : Range{0, 0};
  }
  bool any() const { return keys_of(queries).size() > 0; }
};

struct AttentionShape {
  std::vector<const int32_t*> query_offsets, key_offsets;  // One entry for each member.
  int64_t num_rows, query_capacity, key_capacity;
  int64_t key_heads, group;  // Each head of the keys serves `group` heads of the queries.
  int64_t depths;            // The depth of a key plus the depth of a value.
  int64_t left, right;       // How many keys before and after its own position a query sees.
};

class AttentionTasks {
 public:
  AttentionTasks(const AttentionShape& shape, bool cut_keys) : shape_(shape), cut_keys_(cut_keys) {
    for (int64_t member = 0; member < int64_t(shape.query_offsets.size()); ++member) {
      Range q{0, 0}, k{0, 0};
      for (int64_t row = 1; row <= shape.num_rows; ++row) {
        q = next(q, shape.query_offsets[member][row], shape.query_capacity);
        k = next(k, shape.key_offsets[member][row], shape.key_capacity);
        add({member, q, k, k.end - q.end - shape.left, k.end - q.end + shape.right});
      }
      // The padding is treated as rows in which no query sees a key, so that its results are zero.
      while (q.end < shape.query_capacity || k.end < shape.key_capacity) {
        q = next(q, q.end + 256, shape.query_capacity);
        k = next(k, k.end + 256, shape.key_capacity);
        add({member, q, k, INT32_MAX, INT32_MAX});
      }
    }
    std::stable_sort(tasks_.begin(), tasks_.end(),
                     [](const Task& a, const Task& b) { return a.cost > b.cost; });
  }

  // Each thread makes one worker per round. If no query of a row sees a key, it calls
  // worker.clear(pairs). Otherwise it calls worker.run(pairs, key_head, add), where `add` means
  // that an earlier round has written results to add to.
  template <class MakeWorker>
  void run(Pool& pool, MakeWorker make_worker) const {
    const int64_t threads = std::min<double>(1 + cost_ / kTask, pool.num_threads());
    for (int64_t round = 0; round < rounds_; ++round) {
      // parallel_for claims several iterations at once, but these costs differ too much for that.
      std::atomic<size_t> next{0};
      parallel_for(pool, std::max<int64_t>(1, threads), threads, [&](int64_t) {
        auto worker = make_worker();
        for (size_t i; (i = next++) < tasks_.size();) {
          if (round < tasks_[i].parts) run(tasks_[i], round, worker);
        }
      });
    }
  }

 private:
  // The cost that a task aims for. Costs count multiplications.
  static constexpr double kTask = 64 * kGrain;
  // A part of the queries and a part of the keys have at least kSmallestPart scores between them.
  static constexpr int64_t kMostParts = 16, kSmallestPart = 256 * 256;

  struct Task {
    Range rows, heads;
    int64_t part, parts;
    double cost;
  };

  // The row that follows `before` and ends at `offset`, clamped as in rows.h.
  static Range next(Range before, int64_t offset, int64_t capacity) {
    return {before.end, std::clamp(offset, before.end, capacity)};
  }

  void add(const Pairs& row) {
    const int64_t n = row.queries.size(), m = row.keys.size(), index = rows_.size();
    if (n + m == 0) return;
    rows_.push_back(row);
    const int64_t heads = shape_.key_heads, seen = std::min(m, row.high - row.low + 64);
    const double scores = row.any() ? double(shape_.group) * n * seen : 0;
    const double per_head = (scores + 16.0 * (shape_.group * n + m)) * (shape_.depths + 16);
    cost_ += heads * per_head;

    const int64_t most_parts = std::min(kMostParts, (cut_keys_ ? std::min(n, m) : n) / 16);
    int64_t parts = 1;
    while (2 * parts <= most_parts && 4 * parts * parts * kSmallestPart <= scores) parts *= 2;
    if (cut_keys_) rounds_ = std::max(rounds_, parts);

    if (parts == 1 && (heads * per_head <= kTask || !row.any())) {
      if (!joins_ || tasks_.back().cost > kTask)
        tasks_.push_back({{index, 0}, {0, heads}, 0, 1, 0});
      tasks_.back().rows.end = index + 1, tasks_.back().cost += heads * per_head;
      joins_ = true;
      return;
    }
    joins_ = false;
    const int64_t step = std::max(1.0, kTask / per_head);
    for (int64_t head = 0; head < heads; head += step) {
      // The last part comes first, because under a causal mask it has the most work.
      for (int64_t part = parts; part-- > 0;) {
        const Range own{head, std::min(head + step, heads)};
        tasks_.push_back({{index, index + 1}, own, part, parts, own.size() * per_head / parts});
      }
    }
  }

  template <class Worker>
  void run(const Task& task, int64_t round, Worker& worker) const {
    for (int64_t i = task.rows.first; i < task.rows.end; ++i) {
      Pairs pairs = rows_[i];
      if (!pairs.any()) {
        worker.clear(pairs);
        continue;
      }
      pairs.queries = pairs.queries.part(task.part, task.parts);
      if (cut_keys_) pairs.keys = pairs.keys.part((task.part + round) % task.parts, task.parts);
      if (round > 0 && !pairs.any()) continue;
      for (int64_t head = task.heads.first; head < task.heads.end; ++head) {
        worker.run(pairs, head, round > 0);
      }
    }
  }

  const AttentionShape& shape_;
  bool cut_keys_, joins_ = false;  // `joins_` means that the last task may take more rows.
  std::vector<Pairs> rows_;
  std::vector<Task> tasks_;
  int64_t rounds_ = 1;
  double cost_ = 0;
};

}  // namespace ragged
