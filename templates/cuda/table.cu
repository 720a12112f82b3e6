//! Copies its own parameters to memory. Unlike a copy from the host, that can be captured and never waits.
namespace frit::FRIT_NAMESPACE {

struct Params {
  i64* table;
  i64 count;
  i64 words[${capacity}];
};

extern "C" __global__ void FRIT_KERNEL(const Params p) {
  for (int word = threadIdx.x; word < p.count; word += blockDim.x) p.table[word] = p.words[word];
}

}  // namespace frit::FRIT_NAMESPACE
