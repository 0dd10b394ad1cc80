/* Runs an exported image classifier, and prints its five best classes.
 *
 *   stepwell compile resnet18.onnx -o net.so
 *   cc -O2 -I. classify.c ./net.so -o classify
 *   ./classify image.f32 4
 *
 * The file holds the input tensor as raw floats, as NumPy's `tofile` writes it.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

/* The comment at the top of net.h gives the shapes. */
#ifndef PIXELS
#define PIXELS (3 * 224 * 224)
#endif
#ifndef CLASSES
#define CLASSES 1000
#endif

static float image[PIXELS], scores[CLASSES];

static int fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  return 1;
}

int main(int argc, char **argv) {
  if (argc < 2) return fail("usage", "classify IMAGE [THREADS]");
  int threads = argc > 2 ? atoi(argv[2]) : 1;

  FILE *file = fopen(argv[1], "rb");
  if (!file) return fail(argv[1], "cannot be opened");
  int fits = fread(image, sizeof image, 1, file) == 1 && fgetc(file) == EOF;
  fclose(file);
  if (!fits) return fail(argv[1], "is not the size of the model's input");

  /* One workspace serves any number of calls, one at a time. It is aligned to 64 bytes. */
  char *memory = malloc(net_workspace_size(threads) + 63);
  if (!memory) return fail("workspace", "out of memory");
  void *workspace = memory + (64 - (uintptr_t)memory % 64) % 64;

  const void *inputs[] = {image};
  void *outputs[] = {scores};
  int status = net_run(inputs, outputs, workspace, threads);
  net_release();
  free(memory);
  if (status) return fail("net_run", net_error(status));

  static char shown[CLASSES];
  for (int rank = 0; rank < 5 && rank < CLASSES; rank++) {
    int best = -1;
    for (int i = 0; i < CLASSES; i++)
      if (!shown[i] && (best < 0 || scores[i] > scores[best])) best = i;
    shown[best] = 1;
    printf("%d %g\n", best, scores[best]);
  }
  return 0;
}
