// Adds terms into a table, each to the entry that its index names.
//
// An entry that added a million terms one by one would lose accuracy. So each entry counts its
// terms. After every kRun of them, it moves its sum into a more precise total from totals.h, and
// starts again from zero. Those totals are in a hash map, so an entry with few terms has none, and
// costs only one byte for its count.
#pragma once

#include <unordered_map>
#include <utility>

#include "rows.h"
#include "totals.h"

namespace ragged {

// A loop prefetches the entry that it will need this many slots later.
constexpr int64_t kAhead = 24;

template <class T>
RAGGED_INLINE void prefetch(const T* from, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + i);
}

// Fills the entries [first, end) of a table. It skips the terms for any other index.
template <class T>
class Scatter {
 public:
  Scatter(T* table, int64_t width, int64_t first, int64_t end)
      : entries_(table + first * width), width_(width), first_(first), counts_(end - first) {
    std::fill_n(entries_, counts_.size() * width, T{});
  }

  // Calls for_each_term(add) once. That must call add(index, weight, features) for each term, which
  // adds weight * features to entry `index`.
  template <class F>
  void add_all(F for_each_term) {
    const uint32_t first = first_, size = counts_.size();
    if (width_ == 1) {
      for_each_term([this, first, size, entries = entries_, counts = counts_.data()](
                        int32_t index, T weight, const T* features) RAGGED_INLINE_LAMBDA {
        const uint32_t entry = uint32_t(index) - first;
        if (entry >= size) return;
        entries[entry] += weight * *features;
        if (counts[entry].ends_run()) move_to_total(entry);
      });
    } else {
      // Every term is written to a queue, but the queue grows only if the entry is in range. So
      // skipping a term needs no branch.
      for_each_term([&](int32_t index, T weight, const T* features) RAGGED_INLINE_LAMBDA {
        const uint32_t entry = uint32_t(index) - first;
        queue_[waiting_] = {entry, weight, features};
        if ((waiting_ += entry < size) == kQueue) flush();
      });
      flush();
    }
    for (const auto& [entry, place] : places_) {
      for (int64_t j = 0; j < width_; ++j) {
        T& sum = entries_[entry * width_ + j];
        totals_[place + j].add(sum);
        sum = T(totals_[place + j].value());
      }
    }
  }

 private:
  static constexpr int64_t kQueue = 512, kRun = 64;

  struct Count {
    uint8_t wrapped;  // It wraps to zero after kRun steps.

    RAGGED_INLINE bool ends_run() { return __builtin_expect((wrapped += 256 / kRun) == 0, 0); }
  };
  struct Term {
    uint32_t entry;
    T weight;
    const T* features;
  };

  __attribute__((noinline)) void move_to_total(uint32_t entry) {
    const auto [found, is_new] = places_.try_emplace(entry, totals_.size());
    if (is_new) totals_.resize(totals_.size() + width_);
    TotalOf<T>* totals = totals_.data() + found->second;
    T* sums = entries_ + entry * width_;
    for (int64_t j = 0; j < width_; ++j) totals[j].add(std::exchange(sums[j], T{}));
  }

  __attribute__((noinline)) void flush() {
    const int64_t width = width_, size = std::exchange(waiting_, 0);
    T* const entries = entries_;
    Count* const counts = counts_.data();
    for (int64_t i = 0; i < size; ++i) {
      const uint32_t entry = queue_[i].entry;
      prefetch(entries + queue_[std::min(i + kAhead / 2, size - 1)].entry * width, width);
      const Vec<T> weight = splat(queue_[i].weight);
      const T* from = queue_[i].features;
      T* to = entries + entry * width;
      int64_t left = width;
      for (; left >= kLanes<T>; left -= kLanes<T>, from += kLanes<T>, to += kLanes<T>) {
        store(to, load(to) + weight * load(from));
      }
      if (left > 0) store(to, load(to, left) + weight * load(from, left), left);
      if (counts[entry].ends_run()) move_to_total(entry);
    }
  }

  T* entries_;
  int64_t width_, first_, waiting_ = 0;
  std::vector<Count> counts_;
  std::unordered_map<uint32_t, size_t> places_;  // Where each entry starts in `totals_`.
  std::vector<TotalOf<T>> totals_;
  Term queue_[kQueue];
};

// Fills one table per member. for_each_term(member, add) gives that member's terms, as for
// Scatter::add_all. `terms` is the most that a member has, and decides how many threads to use.
//
// Each thread owns a range of the table, and reads all the indices. So every entry receives its
// terms in the order of their slots, however many threads there are.
template <class T, class F>
void scatter_into(Pool& pool, T* tables, int64_t members, int64_t entries, int64_t width,
                  int64_t terms, F for_each_term) {
  const int64_t threads = members * (terms + entries) * width / kGrain;
  // Each range reads all the indices again, which is worthwhile only if the entries are wide.
  int64_t parts = std::min(threads, width / 4);
  parts = parts > 1 ? std::clamp<int64_t>(pool.num_threads() / members, 1, parts) : 1;
  parallel_for(pool, members * parts, threads, [&](int64_t job) {
    const int64_t member = job / parts, part = job % parts;
    Scatter<T> scatter(tables + member * entries * width, width, entries * part / parts,
                       entries * (part + 1) / parts);
    scatter.add_all([&](auto add) { for_each_term(member, add); });
  });
}

}  // namespace ragged
