// For a filter: lists the slots whose flag is true, and finds the offsets of the filtered rows.
//
// The flags are packed into 64-bit words, and a running sum counts the set bits before each word.
// That count says where a word's slots go in the list, so threads can write any ranges of words
// independently. A row's new offset is the number of set bits before its old one, which takes one
// lookup and one popcount.
#include <array>
#include <cstring>

#include "ffi.h"

namespace ragged {
namespace {

constexpr int64_t kWord = 64, kWordsInTask = kGrain / kWord;

// For each value of a byte, the positions of its set bits.
constexpr auto kPlaces = [] {
  std::array<std::array<uint8_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, count = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) table[byte][count++] = bit;
    }
  }
  return table;
}();

// Packs the first `count` flags into a word, or the first 64 if there are more.
uint64_t to_bits(const uint8_t* flags, int64_t count) {
  uint64_t word = 0;
  int64_t i = 0;
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  for (constexpr uint64_t kLow = 0x7f7f7f7f7f7f7f7f; i + 8 <= std::min(count, kWord); i += 8) {
    uint64_t bytes;
    std::memcpy(&bytes, flags + i, 8);
    // The top bit of each byte of `tops` says whether that flag is true. The multiplication then
    // moves those eight bits into one byte.
    const uint64_t tops = (bytes | ((bytes & kLow) + kLow)) & ~kLow;
    word |= ((tops >> 7) * 0x0102040810204080 >> 56) << i;
  }
#endif
  for (; i < std::min(count, kWord); ++i) word |= uint64_t{flags[i] != 0} << i;
  return word;
}

// Writes `first` plus the position of each set bit, from `to` on. If there is room before `end`, it
// writes eight slots for each byte, which needs no branch per bit. The next byte overwrites the
// excess.
void list_slots(uint64_t word, uint32_t first, uint32_t* to, const uint32_t* end) {
  if (end - to < kWord) {
    for (; word; word &= word - 1) *to++ = first + __builtin_ctzll(word);
    return;
  }
  for (; word; word >>= 8, first += 8) {
    const auto places = kPlaces[word & 255];
    for (int i = 0; i < 8; ++i) to[i] = first + places[i];
    to += __builtin_popcount(word & 255);
  }
}

// Handles one member, which has `total` elements. `kept` receives the new offsets.
void keep_slots(Pool& pool, const Layout& layout, const int32_t* offsets, int64_t total,
                const uint8_t* flags, uint32_t* slots, int32_t* kept) {
  // An offset that equals `total` needs a word too, even if `total` is a multiple of 64.
  const int64_t words = total / kWord + 1, tasks = (words + kWordsInTask - 1) / kWordsInTask;
  std::vector<uint64_t> bits(words);
  std::vector<int32_t> before(words + 1);
  auto for_each_range = [&](auto visit) {
    parallel_for(pool, tasks, total / kGrain, [&](int64_t task) {
      visit(task * kWordsInTask, std::min(words, (task + 1) * kWordsInTask));
    });
  };
  for_each_range([&](int64_t first, int64_t end) {
    for (int64_t w = first; w < end; ++w) bits[w] = to_bits(flags + w * kWord, total - w * kWord);
  });
  for (int64_t w = 0; w < words; ++w) before[w + 1] = before[w] + __builtin_popcountll(bits[w]);
  for_each_range([&](int64_t first, int64_t end) {
    for (int64_t w = first; w < end; ++w) {
      list_slots(bits[w], w * kWord, slots + before[w], slots + before[end]);
    }
  });

  // Each task takes a range of the padding and a range of the offsets.
  const int64_t count = before[words], spare = layout.capacity - count, ends = layout.num_rows + 1;
  const int64_t size = std::max(spare, ends);
  parallel_for(pool, (size + kGrain - 1) / kGrain, size / kGrain, [&](int64_t task) {
    const int64_t first = task * kGrain, end = first + kGrain;
    std::fill(slots + count + std::min(first, spare), slots + count + std::min(end, spare), 0);
    for (int64_t i = first; i < std::min(end, ends); ++i) {
      const uint64_t slot = std::clamp<int64_t>(offsets[i], 0, total), w = slot / kWord;
      kept[i] = before[w] + __builtin_popcountll(bits[w] & ((uint64_t{1} << slot % kWord) - 1));
    }
  });
}

ffi::Error KeptSlots(Pool pool, Offsets offsets, Buffer keep, Output out, Output kept) {
  return guarded([&] {
    const Layout layout = layout_of(offsets, keep, {});
    require(keep.element_type() == ffi::PRED && out->element_type() == ffi::S32, "dtype");
    require(kept->element_type() == ffi::S32, "dtype");
    require(layout.width == 1 && out->element_count() == keep.element_count(), "shape");
    require(kept->element_count() == layout.offsets.size() * (layout.num_rows + 1), "shape");
    prefer_huge_pages(*out);
    prefer_huge_pages(*kept);
    const std::vector<int64_t> totals = element_counts(layout);
    // The threads divide small members among them. Large members go in turn, each on all the
    // threads.
    const int64_t threads = layout.capacity < 2 * kGrain ? keep.element_count() / kGrain : 1;
    parallel_for(pool, totals.size(), threads, [&](int64_t member) {
      keep_slots(pool, layout, layout.offsets[member], totals[member],
                 data<const uint8_t>(keep) + member * layout.capacity,
                 data<uint32_t>(*out) + member * layout.capacity,
                 data<int32_t>(*kept) + member * (layout.num_rows + 1));
    });
  });
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(ragged_kept_slots, KeptSlots,
                              bind_rows().Ret<Buffer>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace ragged
