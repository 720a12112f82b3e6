// What hand-scheduled loop nests need. Each thread works on scalars.
// needs: arithmetic.h

namespace frit {

template <class T, class E>
T load(const E* from) {
  return widen(*from);
}

template <class E, class T>
void store(E* to, T x) {
  *to = element<E>(x);
}

/// Where a failed check writes its code.
template <int Checks>
struct Failures {
  int* flag;
  i64 codes[Checks];
};

template <int Checks>
void report(const Failures<Checks>& failures, int check) {
  *failures.flag = int(failures.codes[check - 1]);
}

}  // namespace frit
