// Any bytes are either a .npy file or an Error.
#include <frit/io.h>

#include "memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    frit::loadNpy(frit::MemoryFile({data, size}).path());
  } catch (const frit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
