//! The kernel that serves any formula: it has a loop for each op and dtype, and calls them in the order of its
//! listing. Its lanes lie along a parallel axis. Scratch memory holds the registers, and then the slots' addresses.
namespace FRIT_NAMESPACE {
using namespace frit;

constexpr int W = kVectorBytes / 8;
using vi32 = vec<i32, W>;
using vi64 = vec<i64, W>;
using vf32 = vec<f32, W>;
using vf64 = vec<f64, W>;
using vbool = vec<i64, W>;

/// Up to kRegisterColumns columns of one row, at one step.
struct Block {
  const Params& p;
  char* registers;
  i64* addresses;
  i64 row, left, columns, step;
  int failure;

  /// Where there is no register, it must not be read.
  template <class T>
  T* at(i64 number) const {
    return (T*)(registers + number * kRegisterBytes);
  }

  /// From a slot's address to the first column, in elements.
  i64 distance(i64 slot) const { return row * p.slots[slot].row + left * p.slots[slot].lane + step * p.slots[slot].step; }
};

/// The last vector may run past the columns. No op traps on what it finds there.
template <class Result, class A, class B, class Function>
FRIT_INLINE void eachVector(const Operation& o, Block& block, Function function) {
  Result* const result = block.at<Result>(o.result);
  const A* const a = block.at<A>(o.a);
  const B *const b = block.at<B>(o.b < 0 ? o.a : o.b), *const c = block.at<B>(o.c < 0 ? o.a : o.c);
#pragma GCC unroll 1
  for (i64 k = 0, columns = block.columns; k * W < columns; ++k) FRIT_AT(Result, result + k) = function(FRIT_AT(A, a + k), FRIT_AT(B, b + k), FRIT_AT(B, c + k));
}

template <class V>
void fill(const Operation& o, Block& block) {
  for (i64 k = 0; k * W < block.columns; ++k) FRIT_AT(V, block.at<V>(o.result) + k) = splat<V>(o.number);
}

template <class V>
void count(const Operation& o, Block& block) {
  const i64 first = block.addresses[o.number] + block.distance(o.number), stride = block.p.slots[o.number].lane;
  for (i64 k = 0; k * W < block.columns; ++k) FRIT_AT(V, block.at<V>(o.result) + k) = ramp<V>(first + k * W * stride, stride);
}

/// E is the type in memory, and T that of a lane. Register `a` adds to the positions, and `b` is the guard.
template <class E, class T>
void loadEach(const Operation& o, Block& block) {
  const E* const first = (E*)block.addresses[o.number] + block.distance(o.number);
  const i64 stride = block.p.slots[o.number].lane, columns = block.columns;
  const i64 *const extra = o.a < 0 ? nullptr : block.at<i64>(o.a), *const guard = o.b < 0 ? nullptr : block.at<i64>(o.b);
  T* const result = block.at<T>(o.result);
  for (i64 k = 0; k < columns; ++k) {
    const E* const element = first + k * stride + (extra ? extra[k] : 0);
    if constexpr (__is_same(E, b8)) {
      FRIT_AT(T, result + k) = (!guard || guard[k]) && load<bool>(element) ? -1 : 0;
    } else {
      FRIT_AT(T, result + k) = !guard || guard[k] ? load<T>(element) : T{};
    }
  }
}

/// Register `c` has the values.
template <class E, class T>
void storeEach(const Operation& o, Block& block) {
  E* const first = (E*)block.addresses[o.number] + block.distance(o.number);
  const i64 stride = block.p.slots[o.number].lane, columns = block.columns;
  const i64* const extra = o.a < 0 ? nullptr : block.at<i64>(o.a);
  const T* const values = block.at<T>(o.c);
  for (i64 k = 0; k < columns; ++k) store(first + k * stride + (extra ? extra[k] : 0), T(FRIT_AT(T, values + k)));
}

/// It fails where register `b` is false, unless the guard in `c` is false too.
void check(const Operation& o, Block& block) {
  for (i64 k = 0; k < block.columns; ++k) {
    if (!block.at<i64>(o.b)[k] && (o.c < 0 || block.at<i64>(o.c)[k])) block.failure = o.number + 1;
  }
}

#define FRIT_MAP(Result, A, B, formula) \
  [](const Operation& o, Block& block) { eachVector<Result, A, B>(o, block, [](A v0, B v1, B v2) { return formula; }); }

void (*const kFunctions[])(const Operation&, Block&) = {
    ${functions}
};

#undef FRIT_MAP

void findAddresses(Block& block, char* const* bases, i64 slots, i64 plane, i64 loop) {
  const auto move = [&](const Walk& walk, i64 position) {
    for (i64 axis = 0; position != 0; ++axis) {
      const i64 digit = takeDigit(position, walk.extents[axis]);
      for (i64 slot = 0; slot < slots; ++slot) block.addresses[slot] += digit * walk.strides[axis * slots + slot];
    }
  };
  for (i64 slot = 0; slot < slots; ++slot) block.addresses[slot] = i64(bases[block.p.slots[slot].base]) + block.p.slots[slot].offset;
  move(block.p.planes, plane);
  move(block.p.loops, loop);
}

extern "C" [[gnu::visibility("default")]] int FRIT_KERNEL(const Params& p, char* const* bases, i64 begin, i64 end,
                                                          char* scratch) {
  const Listing& listing = *(const Listing*)p.scalars;
  const Operation *const first = (const Operation*)(&listing + 1), *const last = first + listing.operations;
  Block block{p, scratch, (i64*)(scratch + listing.registers * kRegisterBytes)};
  for (i64 task = begin; task < end; ++task) {
    const Tile t = tileOf(p, task);
    findAddresses(block, bases, listing.slots, t.plane, 0);
    for (block.row = t.top; block.row < t.bottom; ++block.row) {
      for (block.left = t.left; block.left < t.right; block.left += kRegisterColumns) {
        block.columns = clip(kRegisterColumns, t.right - block.left);
        for (const Operation* o = first; o != last; ++o) {
          if (o->function != kRepeat) {
            kFunctions[o->function](*o, block);
            continue;
          }
          for (i64 loop = 0; loop < p.loops.count; ++loop) {
            if (p.loops.count > 1) findAddresses(block, bases, listing.slots, t.plane, loop);
            for (block.step = 0; block.step < p.steps; ++block.step) {
              for (const Operation* inner = o + 1; inner <= o + o->number; ++inner) kFunctions[inner->function](*inner, block);
            }
          }
          o += o->number;
        }
      }
    }
  }
  return block.failure;
}

}  // namespace FRIT_NAMESPACE
