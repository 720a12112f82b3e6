#include "runtime/control/random_key.h"

#include <frit/compiler.h>

#include <atomic>

namespace frit {
namespace {

std::atomic<int64_t> randomSeed = 0;
std::atomic<int64_t> keysDrawn = 0;

}  // namespace

void setSeed(uint64_t seed) {
  randomSeed = static_cast<int64_t>(seed);
  keysDrawn = 0;
}

RandomKey drawRandomKey() {
  const Digest bits = digestOf(Shape{randomSeed, keysDrawn++});
  return {static_cast<double>(static_cast<int32_t>(bits.low)),
          static_cast<double>(static_cast<int32_t>(bits.high))};
}

}  // namespace frit
