// A CPU plan as data. libfrit and built libraries compile the files of this folder, so they use no standard
// library.
//
// A plan is a list of steps and one array of *words*, which holds every step's struct and tables. They
// contain no pointers: they name a table by its position in the words, a kernel by its number, memory by a
// base address of the call, and a thread's scratch memory by an offset (fields that end in `At`).
// needs: params.h

namespace frit::run {

constexpr i64 least(i64 a, i64 b) { return a < b ? a : b; }
constexpr i64 most(i64 a, i64 b) { return a < b ? b : a; }
/// How many pieces of `length` it takes to cover `extent`.
constexpr i64 pieces(i64 extent, i64 length) { return (extent + length - 1) / length; }
constexpr i64 padTo(i64 extent, i64 unit) { return pieces(extent, unit) * unit; }

/// A half-open range of one index.
struct Span {
  i64 begin = 0;
  i64 end = 0;

  i64 size() const { return end - begin; }
  /// The piece of at most `length` that starts at `first`.
  Span piece(i64 first, i64 length) const { return {first, least(first + length, end)}; }
};

/// One of `parts` nearly equal pieces of `extent`, which start at multiples of `unit`.
inline Span evenPart(i64 extent, i64 unit, i64 part, i64 parts) {
  const i64 units = pieces(extent, unit);
  return {units * part / parts * unit, least(units * (part + 1) / parts * unit, extent)};
}

template <class T>
struct List {
  i64 start = 0;
  i64 count = 0;
};

/// An address: one of the call's base addresses, and an offset in bytes.
struct Place {
  i64 base = -1;
  i64 offset = 0;

  explicit operator bool() const { return base >= 0; }
};

/// A step is tasks that any thread may run, in any order.
struct Step {
  enum Kind : i64 { Loops, Product, Preparation, Attention, Winograd, Depthwise };

  Kind kind = Loops;
  i64 details = 0;  ///< Where the struct of its kind lies in the words.
  Span tasks;
  i64 parallel = 0;  ///< Whether it is long enough to repay more than one thread.
};

/// The tasks of a step that one thread has yet to begin. It takes them from the front, and a thread that has
/// run out of its own takes from the back, since cores differ in speed and may be shared.
class alignas(64) Backlog {
 public:
  static constexpr i64 kMaxTask = __INT32_MAX__;

  void set(Span tasks) { __atomic_store_n(&word_, wordOf(tasks), __ATOMIC_RELAXED); }
  /// Takes the first task, if there is one, and returns the end of those that there were.
  i64 takeFirst() { return spanOf(__atomic_fetch_add(&word_, 1, __ATOMIC_RELAXED)).end; }

  Span takeLaterHalf() {
    i64 word = __atomic_load_n(&word_, __ATOMIC_RELAXED);
    for (Span left = spanOf(word); left.size() > 0; left = spanOf(word)) {
      const i64 middle = left.begin + left.size() / 2;
      if (__atomic_compare_exchange_n(&word_, &word, wordOf({left.begin, middle}), false, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED))
        return {middle, left.end};
    }
    return {};
  }

 private:
  static i64 wordOf(Span tasks) { return tasks.end << 32 | tasks.begin; }
  static Span spanOf(i64 word) { return {word & 0xffffffff, word >> 32}; }

  i64 word_;
};

/// What one thread knows while it runs a plan.
struct Context {
  void* const* kernels;
  char* const* bases;  ///< Laid out as params.h says.
  char* scratch;
  i64 rank = 0, size = 1;  ///< Its place in its team.
  i64 failure = 0;         ///< 0, or one more than the number of a check of the plan that failed.
  i64 shortenedBands = 0;
  Backlog* backlog = nullptr;  ///< Set while other threads may take its tasks.

  /// Whether a runner that has come so far through `tasks` should run `task`. It may shorten them.
  bool takes(i64 task, Span& tasks) const {
    if (backlog != nullptr && task > tasks.begin && task < tasks.end) tasks.end = backlog->takeFirst();
    return task < tasks.end;
  }

  template <class T>
  const T* at(List<T> list) const {
    return reinterpret_cast<const T*>(bases[kWordsBase] + list.start * sizeof(i64));
  }
  char* at(Place place) const {
    return reinterpret_cast<char*>(reinterpret_cast<i64>(bases[place.base]) + place.offset);
  }
  template <class Function>
  Function* kernel(i64 number) const {
    return reinterpret_cast<Function*>(kernels[number]);
  }
};

/// While it lives, a thread has base addresses of its own, so that those of bands can point into its scratch
/// memory.
class BandBases {
 public:
  struct Room {
    i64 at = 0, count = 0;
  };

  BandBases(Context& c, Room room)
      : c_(c), shared_(c.bases), own_(reinterpret_cast<char**>(c.scratch + room.at)) {
    for (i64 base = 0; base < room.count; ++base) own_[base] = shared_[base];
    if (room.count > 0) c.bases = own_;
  }
  BandBases(const BandBases&) = delete;
  ~BandBases() { c_.bases = shared_; }

  /// Kernels address the whole tensor, so that starts as far before the band as the band lies in it.
  void place(int band, i64 at, i64 bytesBefore) const {
    own_[kFirstBandBase + band] =
        reinterpret_cast<char*>(reinterpret_cast<i64>(c_.scratch) + at - bytesBefore);
  }

 private:
  Context& c_;
  char* const* shared_;
  char** own_;
};

/// One index that counts through several axes, and what some affine forms add up to along it.
struct Digits {
  static constexpr int kMaxAxes = 64;  ///< Each has an extent of 2 or more.

  List<i64> extents;  ///< The innermost first. There is at least one.
  List<i64> strides;  ///< For each axis, one for each form.
  i64 forms = 1;
  i64 run = 1;  ///< The innermost extent.

  i64 runEnd(i64 position) const { return position < run ? run : (position / run + 1) * run; }

  /// Calls `add(form, amount)` for each digit of `position` and each form.
  template <class Add>
  void visit(const Context& c, i64 position, const Add& add) const {
    const i64* stride = c.at(strides);
    for (const i64* extent = c.at(extents); position != 0; ++extent, stride += forms) {
      const i64 rest = position < *extent ? 0 : position / *extent;
      for (i64 form = 0; form < forms; ++form) add(form, (position - rest * *extent) * stride[form]);
      position = rest;
    }
  }

  i64 offsetOf(const Context& c, i64 position, i64 form = 0) const {
    i64 offset = 0;
    visit(c, position, [&](i64 each, i64 amount) { offset += each == form ? amount : 0; });
    return offset;
  }

  /// Calls `take(k, value)` with a form's value at the kth position of `span`.
  template <class Take>
  void tabulate(const Context& c, Span span, i64 form, const Take& take) const {
    const i64* const extent = c.at(extents);
    const i64* const stride = c.at(strides) + form;
    const i64 step = stride[0];
    i64 digits[kMaxAxes], value = 0;
    for (i64 axis = 0, rest = span.begin; axis < extents.count; ++axis) {
      const i64 above = rest < extent[axis] ? 0 : rest / extent[axis];
      digits[axis] = rest - above * extent[axis];
      value += digits[axis] * stride[axis * forms];
      rest = above;
    }
    for (i64 k = 0; k < span.size();) {
      const i64 end = least(k + run - digits[0], span.size());
      for (; k < end; ++k, value += step) take(k, value);
      digits[0] = run;
      for (i64 axis = 0; axis + 1 < extents.count && digits[axis] == extent[axis]; ++axis) {
        value += stride[(axis + 1) * forms] - extent[axis] * stride[axis * forms];
        digits[axis] = 0;
        ++digits[axis + 1];
      }
    }
  }
};

}  // namespace frit::run
