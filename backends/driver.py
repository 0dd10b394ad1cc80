"""A C program that calls an exported model once, so that an emulator can run it."""

# It is built beside `model.h`. Inputs come on standard input, and outputs go to standard output.
SOURCE = r"""
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static int fail(const char *why) {
  fputs(why, stderr);
  return 1;
}

/* usage: driver THREADS INPUT_COUNT BYTES...   (the size of each input, then of each output) */
int main(int argc, char **argv) {
  int threads = atoi(argv[1]), inputs = atoi(argv[2]), count = argc - 3;
  void *workspace, *tensors[count + 1];
  size_t sizes[count + 1];
  if (posix_memalign(&workspace, 64, model_workspace_size(threads))) return fail("out of memory");
  for (int i = 0; i < count; i++) {
    sizes[i] = strtoull(argv[i + 3], NULL, 10);
    if (!(tensors[i] = malloc(sizes[i] + 1))) return fail("out of memory");
    if (i < inputs && fread(tensors[i], 1, sizes[i], stdin) != sizes[i])
      return fail("an input is cut short");
  }
  int status = model_run((const void *const *)tensors, tensors + inputs, workspace, threads);
  model_release();
  if (status) return fail(model_error(status));
  for (int i = inputs; i < count; i++) fwrite(tensors[i], 1, sizes[i], stdout);
  return 0;
}
"""

_LIBRARY_HEADER = r"""
#include <dlfcn.h>

static void *find(const char *name) {
  void *library = dlopen(getenv("STEPWELL_LIBRARY"), RTLD_NOW);
  void *function = library ? dlsym(library, name) : NULL;
  if (function) return function;
  fputs(dlerror(), stderr);
  exit(1);
}

#define model_workspace_size ((size_t (*)(int))find(PREFIX "_workspace_size"))
#define model_run ((int (*)(const void *const *, void *const *, void *, int))find(PREFIX "_run"))
#define model_release ((void (*)(void))find(PREFIX "_release"))
#define model_error ((const char *(*)(int))find(PREFIX "_error"))
"""


def library_header(prefix: str) -> str:
    """A `model.h` that finds the functions in a shared library. The prefix is an identifier."""
    return f'#define PREFIX "{prefix}"{_LIBRARY_HEADER}'
