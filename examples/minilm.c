/* Prints MiniLM's embedding of the first of the tokens that are its arguments. */
#include <stdio.h>
#include <stdlib.h>
#include "minilm.h"

int main(int argc, char **argv) {
  int64_t n = argc - 1, tokens[n + 1], mask[n + 1], types[n + 1];
  for (int i = 0; i < n; i++) tokens[i] = atoi(argv[i + 1]), mask[i] = 1, types[i] = 0;
  relax_tensor inputs[] = {{tokens, 2, {1, n}}, {mask, 2, {1, n}}, {types, 2, {1, n}}}, hidden;

  void *model = minilm_open("minilm.weights", 0);
  int failed = !model || minilm_run(model, inputs, &hidden);
  if (failed)
    fprintf(stderr, "%s\n", minilm_error(model));
  else if (n > 0)
    for (int i = 0; i < hidden.shape[2]; i++) printf("%.7g\n", ((float *)hidden.data)[i]);
  minilm_close(model);
  return failed;
}
