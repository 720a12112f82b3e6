// Runs a built model on .npy files with headers of 128 bytes, and prints its float32 outputs.
// usage: caller WEIGHTS INPUT.npy...
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "net.h"

int main(int argc, char** argv) {
  constexpr int kHeaderBytes = 128, kMostArrays = 16;
  frit_array inputs[kMostArrays] = {}, outputs[kMostArrays] = {};
  for (int i = 2; i < argc; ++i) {
    frit_array& input = inputs[i - 2];
    char header[kHeaderBytes + 1] = {};
    std::FILE* file = std::fopen(argv[i], "rb");
    if (!file || !std::fread(header, kHeaderBytes, 1, file)) return 1;
    size_t bytes = header[std::strlen("?NUMPY....{'descr': '<f")] - '0';
    for (char* next = std::strchr(header + 10, '('); *next != ')';)
      bytes *= input.sizes[input.rank++] = std::strtol(next + 1, &next, 10);
    input.data = std::malloc(bytes);
    if (!std::fread(input.data, bytes, 1, file)) return 1;
  }
  net_model* model = net_open(argv[1], 0);
  if (!model || net_run(model, inputs, outputs) != 0) {
    std::fprintf(stderr, "%s\n", net_error());
    return 1;
  }
  for (const frit_array& output : outputs) {
    int64_t count = output.data ? 1 : 0;
    for (int axis = 0; axis < output.rank; ++axis) count *= output.sizes[axis];
    for (int64_t i = 0; i < count; ++i) std::printf("%.9g\n", static_cast<float*>(output.data)[i]);
  }
}
