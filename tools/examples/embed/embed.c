// Prints the embedding of one tokenized sentence: embed encoder.weights 101 7592 2088 102
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "encoder.h"

enum { kMaxTokens = 256 };

// The mean of the tokens' states, scaled to length 1.
static void printEmbedding(const frit_array* states) {
  const int64_t tokens = states->sizes[1], width = states->sizes[2];
  float* const sums = states->data;
  double squares = 0;
  for (int64_t k = 0; k < width; ++k) {
    for (int64_t token = 1; token < tokens; ++token) sums[k] += sums[token * width + k];
    squares += sums[k] * sums[k];
  }
  for (int64_t k = 0; k < width; ++k) printf("%g%c", sums[k] / sqrt(squares), k + 1 < width ? ' ' : '\n');
}

int main(int argc, char** argv) {
  const int tokens = argc - 2;
  if (tokens < 1 || tokens > kMaxTokens) {
    fprintf(stderr, "usage: embed WEIGHTS TOKEN... (at most %d)\n", kMaxTokens);
    return 2;
  }
  int64_t ids[kMaxTokens], mask[kMaxTokens], types[kMaxTokens] = {0};
  for (int k = 0; k < tokens; ++k) {
    ids[k] = atoll(argv[2 + k]);
    mask[k] = 1;
  }
  const frit_array inputs[] = {{ids, 2, {1, tokens}}, {mask, 2, {1, tokens}}, {types, 2, {1, tokens}}};
  frit_array states = {0};  // With no data, it gets its sizes and memory from the model.

  encoder_model* model = encoder_open(argv[1], 0);
  const int failed = model == NULL || encoder_run(model, inputs, &states) != 0;
  if (failed) {
    fprintf(stderr, "embed: %s\n", encoder_error());
  } else {
    printEmbedding(&states);
  }
  encoder_close(model);
  return failed;
}
