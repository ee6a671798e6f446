// Feeds the emulated CUDA kernels random shapes, under a sanitizer. `make sanitize` builds it.
//
//   fuzz ROUNDS SEED sorted|hostile [KERNEL]
//
// It needs neither Python nor XLA, in which TSan would report races of its own. Each array is an
// allocation of exactly its size, so that ASan sees both ends.
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <random>

#include "kernels.h"

namespace ragged {
namespace {

class Case {
 public:
  Case(int seed, bool hostile) : random_(seed), hostile_(hostile) {
    // Rounds take the widths in turn, so that even a short run has each kind.
    constexpr int kWidths[] = {1, 3, 35, 1, 8, 0};
    width = kWidths[seed % 6];
    const int step = width <= 1 ? 3584 : width == 3 ? 896 : width == 8 ? 448 : 112;
    const bool tiny = seed % 7 == 6;
    capacity = tiny ? one({0, 1, 15}) : one({2, 3}) * step + one({-1, 0, 1, step / 2});
    rows = tiny ? one({0, 1, step + 1}) : one({3, 9, step / 8, step + 1});
    entries = one({0, 1, 50, 50, 50});
    members = one({1, 1, 2});
  }

  int one(std::initializer_list<int> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  bool flag() { return one({0, 1}); }
  Type any_float() { return flag() ? Type::kFloat32 : Type::kBfloat16; }
  const char* op() { return kOps[random_() % 4]; }

  // Its bytes are arbitrary, so floats include NaN and infinities.
  Buffer result(Type type, int64_t length, int64_t scalars, int64_t count = 0) {
    const int bytes = type == Type::kBool ? 1 : type == Type::kBfloat16 ? 2 : 4;
    count = count ? count : members;
    auto& memory = memory_.emplace_back(count * length * scalars * bytes);
    for (char& byte : memory) byte = char(random_());
    return {memory.data(), type, bytes, {count, length, scalars}};
  }

  // The members may share it.
  Buffer argument(Type type, int64_t length, int64_t scalars) {
    return result(type, length, scalars, one({1, members}));
  }

  Buffer slots(Type type = Type::kFloat32) { return argument(type, capacity, width); }
  Buffer new_slots(Type type = Type::kFloat32) { return result(type, capacity, width); }
  Buffer new_rows(Type type = Type::kFloat32) { return result(type, rows, width); }

  Buffer indices() {
    const Buffer x = argument(Type::kInt32, capacity, 1);
    auto* data = static_cast<int32_t*>(x.data);
    for (int64_t i = 0; i < x.shape[0] * capacity; ++i) data[i] = random_() % (entries + 1);
    spoil(data, x.shape[0] * capacity, entries);
    return x;
  }

  Call call() {
    const Buffer offsets = argument(Type::kInt32, rows + 1, 1);
    for (int member = 0; member < offsets.shape[0]; ++member) {
      auto* data = static_cast<int32_t*>(offsets.data) + member * (rows + 1);
      // With few places to end at, long rows lie between runs of empty ones.
      const int places = one({3, capacity + 1}), total = one({capacity, capacity, capacity / 2});
      for (int i = 1; i <= rows; ++i) data[i] = int64_t(random_() % places) * total / places;
      data[rows] = total, data[0] = 0;
      std::sort(data, data + rows + 1);
      spoil(data, rows + 1, capacity);
    }
    Buffer scratch = result(Type::kInt32, scratch_words(rows, capacity, width), 1);
    scratch.shape.pop_back();
    return {nullptr, offsets, scratch};
  }

  int width, capacity, rows, entries, members;

 private:
  static constexpr const char* kOps[] = {"sum", "prod", "max", "min"};

  void spoil(int32_t* data, int64_t count, int limit) {
    if (!hostile_) return;
    const unsigned every = one({1, 3, 50});
    for (int64_t i = 0; i < count; ++i) {
      if (random_() % every) continue;
      const int near = int(random_() % (limit + 19)) - 9;
      data[i] = flag() ? near : one({INT32_MIN, -1, 0, limit, limit + 1, INT32_MAX});
    }
  }

  std::mt19937 random_;
  bool hostile_;
  std::deque<std::vector<char>> memory_;
};

constexpr Type kFloat = Type::kFloat32, kInt = Type::kInt32;

const std::map<std::string, std::function<void(Case&)>> kKernels = {
    {"reduce",
     [](Case& c) {
       const Type type = c.flag() ? c.any_float() : c.flag() ? kInt : Type::kBool;
       const bool integers = (type == kInt || type == Type::kBool) && c.flag();
       const Buffer where = c.argument(Type::kBool, c.capacity, c.one({1, c.width}));
       reduce(c.call(), c.op(), c.slots(type), c.flag() ? &where : nullptr,
              c.new_rows(integers ? kInt : kFloat));
     }},
    {"gather_sum",
     [](Case& c) {
       const Type type = c.flag() ? kFloat : kInt;
       const Buffer table = c.argument(type == kInt ? kInt : c.any_float(), c.entries, c.width);
       const Buffer weights = c.argument(type, c.one({0, c.capacity}), 1);
       gather_sum(c.call(), c.indices(), table, weights, c.new_rows(type));
     }},
    {"gather_dot",
     [](Case& c) {
       gather_dot(c.call(), c.indices(), c.argument(c.any_float(), c.entries, c.width),
                  c.argument(kFloat, c.rows, c.width), c.result(kFloat, c.capacity, 1));
     }},
    {"scan",
     [](Case& c) {
       const Type type = c.one({0, 1, 1}) ? c.any_float() : kInt;
       const char* op = type != kInt && c.one({0, 0, 1}) ? "logsumexp" : c.op();
       scan(c.call(), op, c.flag(), c.flag(), c.slots(type), c.new_slots(type));
     }},
    {"recurrence",
     [](Case& c) {
       recurrence(c.call(), c.flag(), c.flag(), c.slots(), c.slots(), c.new_slots());
     }},
    {"logsumexp",
     [](Case& c) {
       const Buffer out = c.new_rows(), shares = c.new_slots();
       softmax(c.call(), c.slots(c.any_float()), &out, nullptr, c.flag() ? &shares : nullptr);
     }},
    {"softmax",
     [](Case& c) {
       const Type type = c.any_float();
       const Buffer logs = c.new_slots(type), shares = c.new_slots(type);
       const int wanted = c.one({1, 2, 3});
       softmax(c.call(), c.slots(type), nullptr, wanted & 1 ? &logs : nullptr,
               wanted & 2 ? &shares : nullptr);
     }},
    {"centre", [](Case& c) { centre(c.call(), c.flag(), c.slots(), c.slots(), c.new_slots()); }},
    {"broadcast",
     [](Case& c) {
       const Type type = c.one({0, 1, 1}) ? c.any_float() : Type::kBool;
       broadcast(c.call(), c.flag(), c.argument(type, c.rows, c.width), c.new_slots(type));
     }},
};

}  // namespace
}  // namespace ragged

int main(int count, char** arguments) {
  if (count < 4) return 2;
  const int rounds = std::stoi(arguments[1]), seed = std::stoi(arguments[2]);
  const bool hostile = std::strcmp(arguments[3], "hostile") == 0;
  int calls = 0, number = 0;
  for (const auto& [name, run] : ragged::kKernels) {
    ++number;
    if (count > 4 && name != arguments[4]) continue;
    for (int round = 0; round < rounds; ++round, ++calls) {
      ragged::Case c(seed * rounds + round + 4200 * number, hostile);
      run(c);
    }
  }
  std::printf("%d calls with %s offsets\n", calls, arguments[3]);
  return calls == 0;
}
