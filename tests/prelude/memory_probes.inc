// Compiled as a kernel. Exposes the memory accesses as "WIDTH ELEMENT", and transposeTile as "transpose BYTES".

namespace frit::FRIT_NAMESPACE {

using namespace test;

/// M is the type of masks, and O that of offsets.
template <class E, class V, class M, class O>
void access(const MemoryCall& call) {
  constexpr int W = kLanes<V>;
  E *p = (E*)call.memory, *lanes = (E*)call.lanes;
  const M mask = load<M>((const b8*)call.mask);
  const O offsets = convert<O>(load<vec<i32, W>>(call.offsets));
  const V x = load<V>(lanes), y = load<V>(lanes + W), z = load<V>(lanes + 2 * W), w = load<V>(lanes + 3 * W);
  switch (call.access) {
    case Access::Load: return store(lanes, load<V>(p));
    case Access::LoadFirst: return store(lanes, load<V>(p, call.count));
    case Access::LoadMasked: return store(lanes, loadMasked<V>(p, mask));
    case Access::LoadStrided: return store(lanes, loadStrided<V>(p, call.stride, call.count));
    case Access::Gather: return store(lanes, gather<V>(p, offsets, mask));
    case Access::LoadEvery:
      if (call.count < W) {
        return store(lanes, call.stride == 2   ? loadEvery<V, 2>(p, call.count)
                            : call.stride == 3 ? loadEvery<V, 3>(p, call.count)
                                               : loadEvery<V, 4>(p, call.count));
      }
      return store(lanes, call.stride == 2   ? loadEvery<V, 2>(p)
                          : call.stride == 3 ? loadEvery<V, 3>(p)
                          : call.stride == 4 ? loadEvery<V, 4>(p)
                                             : loadEvery<V, -1>(p));
    case Access::Store: return store(p, x);
    case Access::StoreStreaming: storeStreaming(p, x); return fence();
    case Access::StoreFirst: return store(p, x, call.count);
    case Access::StoreStrided: return storeStrided(p, call.stride, x, call.count);
    case Access::Scatter: return scatter(p, offsets, x, mask);
    case Access::StoreInterleaved:
      if (call.stride == 2) storeInterleaved(p, x, y);
      if (call.stride == 3) storeInterleaved(p, x, y, z);
      if (call.stride == 4) storeInterleaved(p, x, y, z, w);
  }
}

template <class T>
using Whole = vec<T, kVectorBytes / 4>;
template <class T>
using Half = vec<T, kVectorBytes / 8>;

#define SINGLE(E, T) {"single " #E, (void*)access<E, T, bool, i64>},
#define HALF(E, T, O) {"half " #E, (void*)access<E, Half<T>, Half<i64>, Half<O>>},
#define ALL(E, T) SINGLE(E, T) HALF(E, T, i64){"whole " #E, (void*)access<E, Whole<T>, Whole<i32>, Whole<i32>>},
#define TRANSPOSE(E, bytes) {"transpose " #bytes, (void*)transposeTile<false, E>}, {"transpose few " #bytes, (void*)transposeTile<true, E>},

extern "C" [[gnu::visibility("default")]] const NamedProbe* FRIT_KERNEL() {
  static const NamedProbe probes[] = {
    ALL(u8, i32) ALL(i8, i32) ALL(i16, i32) ALL(i32, i32) ALL(f16, f32) ALL(bf16, f32) ALL(f32, f32)
    SINGLE(i64, i64) HALF(i64, i64, i64) SINGLE(f64, f64) HALF(f64, f64, i32)
    SINGLE(b8, bool) HALF(b8, i64, i32) {"whole b8", (void*)access<b8, Whole<i32>, Whole<i32>, Whole<i32>>},
    TRANSPOSE(b8, 1) TRANSPOSE(bf16, 2) TRANSPOSE(f32, 4) TRANSPOSE(i64, 8)
    {}};
  return probes;
}

}  // namespace frit::FRIT_NAMESPACE
