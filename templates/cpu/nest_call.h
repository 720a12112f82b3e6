// What the host passes to a hand-scheduled loop nest. Both sides compile this file.

namespace frit {

using i64 = __INT64_TYPE__;

struct NestCall {
  void* const* bases;
  const i64* scalars;  ///< Integers, or the bits of doubles.
  int* failure;        ///< Set to one more than the number of a check that failed.
  void (*runInParallel)(i64 count, void (*run)(const void*, i64, i64), const void* context);
};

}  // namespace frit
