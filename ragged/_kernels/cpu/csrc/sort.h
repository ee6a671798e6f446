// Sorts one row of signed integer keys (sort_row), or finds their stable order (order_row).
//
// A row of up to network::kLongest keys goes through a sorting network, which has no branch to
// mispredict. A longer row takes a radix sort. For the order, each key is packed into one word with
// its position, so that sorting the words breaks ties by position.
//
// Every array needs kSlack spare entries past the row's end, because the loops use whole vectors.
#pragma once

#include <memory>

#include "sorting_networks.h"

namespace ragged {

using network::kSlack;
// All rows up to this length run the same code, with no branch on their length.
constexpr int kFew = 8;

// An uninitialised array, followed by kSlack zeros. The loops read those before they mask them.
template <class T>
std::unique_ptr<T[]> scratch(int64_t size) {
  std::unique_ptr<T[]> array(new T[size + kSlack]);
  std::fill_n(array.get() + size, kSlack, T{});
  return array;
}

inline int bit_width(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

// A stable radix sort by the top 32 bits of each word. Returns `words` or `spare`, whichever ends
// up with the result.
template <class W>
__attribute__((noinline)) W* radix_sort(W* words, int64_t size, W* spare) {
  constexpr int kPasses = 3, kBits = 11, kDigits = 1 << kBits;
  auto digit = [](W word, int pass) {
    return (word >> (8 * sizeof(W) - 32 + pass * kBits)) & (kDigits - 1);
  };
  uint32_t counts[kPasses][kDigits] = {};
  for (int64_t i = 0; i < size; ++i) {
    const W word = words[i];
    for (int pass = 0; pass < kPasses; ++pass) ++counts[pass][digit(word, pass)];
  }
  for (int pass = 0; pass < kPasses; ++pass) {
    uint32_t* next = counts[pass];
    if (next[digit(words[0], pass)] == size) continue;  // All words have the same digit.
    for (uint32_t d = 0, start = 0; d < kDigits; ++d) start += std::exchange(next[d], start);
    for (int64_t i = 0; i < size; ++i) {
      const W word = words[i];
      spare[next[digit(word, pass)]++] = word;
    }
    std::swap(words, spare);
  }
  return words;
}

// Writes the sorted keys to `out`. It may overwrite this row of `keys`.
RAGGED_INLINE void sort_row(int32_t* keys, int64_t size, int32_t* out) {
  if (size <= kFew) return network::run_group<true, kFew / network::kWidth>(keys, size, out);
  if (size <= network::kLongest) return network::sort(keys, size, out);
  constexpr uint32_t kSign = uint32_t{1} << 31;
  uint32_t* words = reinterpret_cast<uint32_t*>(keys);
  for (int64_t i = 0; i < size; ++i) words[i] ^= kSign;
  words = radix_sort(words, size, reinterpret_cast<uint32_t*>(out));
  for (int64_t i = 0; i < size; ++i) out[i] = words[i] ^ kSign;
}

// order_row for up to kFew keys. It compares all pairs, to count the keys that come before each
// key.
template <class K>
RAGGED_INLINE void order_few(const K* keys, int64_t size, int32_t base, int32_t* out) {
  static constexpr K kPositions[kFew] = {0, 1, 2, 3, 4, 5, 6, 7};
  K padded[kFew], ranks[kFew];
  for (int i = 0; i < kFew; i += kLanes<K>) {
    store(padded + i, network::load_or_highest(keys + i, size - i));
  }
  for (int i = 0; i < kFew; i += kLanes<K>) {
    const Vec<K> own = load(padded + i), positions = load(kPositions + i);
    Vec<K> rank = positions;
    for (K j = 0; j < kFew; ++j) {  // A true comparison is -1.
      const Vec<K> other = splat(padded[j]);
      rank += ((other > own) & (positions > j)) - ((other < own) & (positions < j));
    }
    store(ranks + i, rank);
  }
  for (uint32_t i = 0; i < kFew; ++i) out[ranks[i]] = uint32_t(base) + i;
}

template <class K>
void order_many(const K* keys, int64_t size, int32_t base, int32_t* out);

// Sorts a list of positions by their keys, stably.
template <class K>
void reorder(const K* keys, int64_t size, int32_t* positions) {
  if (size <= 2 * kFew) {
    for (int64_t i = 1; i < size; ++i) {
      for (int64_t j = i; j > 0 && keys[positions[j]] < keys[positions[j - 1]]; --j) {
        std::swap(positions[j], positions[j - 1]);
      }
    }
    return;
  }
  const auto own = scratch<K>(size);
  const auto order = scratch<int32_t>(size);
  for (int64_t i = 0; i < size; ++i) own[i] = keys[positions[i]];
  order_many(own.get(), size, 0, order.get());
  for (int64_t i = 0; i < size; ++i) order[i] = positions[order[i]];
  std::copy_n(order.get(), size, positions);
}

// order_row for any number of keys. It subtracts the lowest key from each, packs the leading bits
// of the difference above the key's position, and sorts those words.
//
// Keys that differ only in the dropped bits may then be out of order. Each run of such keys is
// sorted again. Its keys span a range that is at least 2**20 times narrower, so the recursion is
// shallow.
template <class K>
__attribute__((noinline)) void order_many(const K* keys, int64_t size, int32_t base, int32_t* out) {
  using U = Unsigned<K>;
  K lowest = keys[0], highest = keys[0];
  for (int64_t i = 0; i < size; ++i) {
    lowest = std::min(lowest, keys[i]), highest = std::max(highest, keys[i]);
  }
  const bool by_network = size <= network::kLongest;
  const int position_bits = by_network ? bit_width(size - 1) : 0;
  const int dropped = std::max(0, bit_width(U(highest) - U(lowest)) + position_bits - 32);
  auto leading = [=](int64_t i) { return uint32_t((U(keys[i]) - U(lowest)) >> dropped); };

  if (by_network) {
    for (int32_t i = 0; i < size; ++i) out[i] = (leading(i) << position_bits | i) ^ 1u << 31;
    network::sort(out, size, out);
    for (int64_t i = 0; i < size; ++i) out[i] &= (1 << position_bits) - 1;
  } else {
    const auto words = scratch<uint64_t>(2 * size);
    for (int64_t i = 0; i < size; ++i) words[i] = uint64_t{leading(i)} << 32 | i;
    const uint64_t* sorted = radix_sort(words.get(), size, words.get() + size);
    for (int64_t i = 0; i < size; ++i) out[i] = int32_t(sorted[i]);
  }

  for (int64_t i = 1; dropped > 0 && i < size; ++i) {
    if (__builtin_expect(keys[out[i - 1]] <= keys[out[i]], true)) continue;
    const uint32_t run = leading(out[i]);
    int64_t first = i - 1;
    while (first > 0 && leading(out[first - 1]) == run) --first;
    while (i < size && leading(out[i]) == run) ++i;
    reorder(keys, i - first, out + first);
  }
  for (int64_t i = 0; i < size; ++i) out[i] += base;
}

// A stable argsort. It adds `base` to each position that it writes.
template <class K>
RAGGED_INLINE void order_row(const K* keys, int64_t size, int32_t base, int32_t* out) {
  size <= kFew ? order_few(keys, size, base, out) : order_many(keys, size, base, out);
}

}  // namespace ragged
