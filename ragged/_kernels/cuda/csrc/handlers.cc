// Lets XLA's FFI call the functions of kernels.h. The host's compiler builds this file.
//
// Each call gets its scratch memory as one more result, the last. XLA's ScratchAllocator will not
// do: it frees its memory when the handler returns, but a CUDA graph that recorded the launches
// would go on using that address.
#include "kernels.h"
#include "xla/ffi/api/ffi.h"

namespace ragged {
namespace {

namespace ffi = xla::ffi;

Buffer buffer_of(const ffi::AnyBuffer& x) {
  const ffi::DataType dtype = x.element_type();
  const Type type = dtype == ffi::F32    ? Type::kFloat32
                    : dtype == ffi::BF16 ? Type::kBfloat16
                    : dtype == ffi::S32  ? Type::kInt32
                    : dtype == ffi::PRED ? Type::kBool
                                         : Type::kOther;
  const auto shape = x.dimensions();
  return {x.untyped_data(), type, int(ffi::ByteWidth(dtype)), {shape.begin(), shape.end()}};
}

template <class T>
T checked(ffi::ErrorOr<T> found) {
  if (found.has_error()) throw std::invalid_argument(found.error().message());
  return *found;
}

// One call's arguments after the offsets, its results before the scratch, and its attributes.
struct Frame {
  ffi::RemainingArgs arguments;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;

  Buffer in(size_t i) const { return buffer_of(checked(arguments.get<ffi::AnyBuffer>(i))); }
  Buffer out(size_t i) const { return buffer_of(*checked(results.get<ffi::AnyBuffer>(i))); }
  bool flag(const char* name) const { return checked(attributes.get<bool>(name)); }
  std::string_view op() const { return checked(attributes.get<std::string_view>("op")); }
};

using Body = void (*)(const Call&, const Frame&);

auto* handler_of(Body body) {
  auto run = [body](cudaStream_t stream, ffi::AnyBuffer offsets, ffi::RemainingArgs arguments,
                    ffi::RemainingRets results, ffi::Dictionary attributes) {
    try {
      const Frame frame{arguments, results, attributes};
      body({stream, buffer_of(offsets), frame.out(results.size() - 1)}, frame);
      return ffi::Error::Success();
    } catch (const std::exception& error) {
      return ffi::Error::Internal(error.what());
    }
  };
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<cudaStream_t>>()
      .Arg<ffi::AnyBuffer>()
      .RemainingArgs()
      .RemainingRets()
      .Attrs()
      .To(run, {ffi::Traits::kCmdBufferCompatible})
      .release();
}

#define RAGGED_EXPORT extern "C" __attribute__((visibility("default")))

// Exports the handler ragged_cuda_<name>. The braces after the macro are its body, which can use
// `call` and `f`.
#define RAGGED_HANDLER(name)                                                  \
  void name##_body(const Call& call, const Frame& f);                         \
  RAGGED_EXPORT XLA_FFI_Error* ragged_cuda_##name(XLA_FFI_CallFrame* frame) { \
    static auto* handler = handler_of(name##_body);                           \
    return handler->Call(frame);                                              \
  }                                                                           \
  void name##_body(const Call& call, const Frame& f)

}  // namespace

RAGGED_HANDLER(reduce) { reduce(call, f.op(), f.in(0), nullptr, f.out(0)); }

RAGGED_HANDLER(reduce_where) {
  const Buffer where = f.in(1);
  reduce(call, f.op(), f.in(0), &where, f.out(0));
}

RAGGED_HANDLER(gather_sum) { gather_sum(call, f.in(0), f.in(1), f.in(2), f.out(0)); }

RAGGED_HANDLER(gather_dot) { gather_dot(call, f.in(0), f.in(1), f.in(2), f.out(0)); }

RAGGED_HANDLER(scan) {
  scan(call, f.op(), f.flag("reverse"), f.flag("exclusive"), f.in(0), f.out(0));
}

RAGGED_HANDLER(recurrence) {
  recurrence(call, f.flag("reverse"), f.flag("exclusive"), f.in(0), f.in(1), f.out(0));
}

RAGGED_HANDLER(logsumexp) {
  const Buffer out = f.out(0);
  softmax(call, f.in(0), &out, nullptr, nullptr);
}

RAGGED_HANDLER(logsumexp_and_shares) {
  const Buffer out = f.out(0), shares = f.out(1);
  softmax(call, f.in(0), &out, nullptr, &shares);
}

RAGGED_HANDLER(softmax) {
  const Buffer out = f.out(0);
  const bool log = f.flag("log");
  softmax(call, f.in(0), nullptr, log ? &out : nullptr, log ? nullptr : &out);
}

RAGGED_HANDLER(log_softmax_and_shares) {
  const Buffer logs = f.out(0), shares = f.out(1);
  softmax(call, f.in(0), nullptr, &logs, &shares);
}

RAGGED_HANDLER(centre) { centre(call, f.flag("transposed"), f.in(0), f.in(1), f.out(0)); }

RAGGED_HANDLER(broadcast) { broadcast(call, false, f.in(0), f.out(0)); }

RAGGED_HANDLER(broadcast_over_padding) { broadcast(call, true, f.in(0), f.out(0)); }

// Identifies the sources that this library was built from.
RAGGED_EXPORT const char* ragged_fingerprint() { return RAGGED_FINGERPRINT; }

RAGGED_EXPORT int64_t ragged_scratch_words(int64_t rows, int64_t capacity, int64_t width) {
  return scratch_words(rows, capacity, width);
}

}  // namespace ragged
