// Any bytes are either a .safetensors file or an Error.
#include <frit/io.h>

#include "memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    frit::loadSafetensors(frit::MemoryFile({data, size}).path());
  } catch (const frit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
