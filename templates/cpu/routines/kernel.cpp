//! The frame of every routine. Each plane of the batch has `tilesAcross` tasks.
namespace FRIT_NAMESPACE {
using namespace frit;

extern "C" [[gnu::visibility("default")]] int FRIT_KERNEL(const Params& p, char* const* bases, i64 begin, i64 end,
                                                          char* scratch) {
  const Addresses<${slots}> origin(p, bases);
  for (i64 task = begin; task < end; ++task) {
    i64 plane = task;
    const i64 tile = takeDigit(plane, p.tilesAcross);
    routines::${routine}<${type}>({p, Addresses(origin, p.planes, plane), tile, scratch});
  }
  return 0;
}

}  // namespace FRIT_NAMESPACE
