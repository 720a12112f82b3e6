//! The frame of every map, reduction, scan and scatter. params.h explains planes, rows, tiles and slots.
//! Slot 3 has the pointer p3 (or the index x3) at the start of row j, the lane stride s3 and the step r3.
namespace FRIT_NAMESPACE {
using namespace frit;

constexpr int W = ${lanes};
${types}

extern "C" [[gnu::visibility("default")]] int FRIT_KERNEL(const Params& p, char* const* bases, i64 begin, i64 end,
                                                          char* scratch) {
  const Addresses<${slots}> origin(p, bases);
  const bool streams = ${streams};
  int failure = 0;
  ${setup}
  for (i64 task = begin; task < end; ++task) {
    const Tile t = tileOf(p, task);
    const Addresses plane(origin, p.planes, t.plane);
    ${tile}
    for (i64 j = t.top; j < t.bottom; ++j) {
      ${row}
    }
  }
  if (streams) fence();
  return failure;
}

}  // namespace FRIT_NAMESPACE
