//! The header of a built library.
// A model built by Frit. Link with -l${name}, and open ${name}.weights.
//
// The arrays of ${name}_run, in order. Each is contiguous, with its last dimension innermost.
${ports}
#ifndef FRIT_MODEL_${name}
#define FRIT_MODEL_${name}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef FRIT_ARRAY_DEFINED
#define FRIT_ARRAY_DEFINED
typedef struct {
  void* data;
  int32_t rank;
  int64_t sizes[8];
} frit_array;
#endif

// One thread uses a model at a time. Models opened on one file share its pages.
typedef struct ${name}_model ${name}_model;

// With 0 threads it takes all that the process may use. Returns NULL on failure.
${name}_model* ${name}_open(const char* weights, int threads);

// Returns 0 on success. An output whose data is NULL gets its sizes and memory from the model, valid until
// that model's next run. Any other output must have the rank and sizes of the result.
int ${name}_run(${name}_model* model, const frit_array* inputs, frit_array* outputs);

// This thread's last failure.
const char* ${name}_error(void);

void ${name}_close(${name}_model* model);

#ifdef __cplusplus
}
#endif

#endif
