"""A C program that calls an exported model once, so that an emulator can run it."""

from ..runtime.image import Image
from ..runtime.summary import Summary

# It is built beside `model.h`. Inputs come on standard input, and outputs go to standard output.
_SOURCE = r"""
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void require(int holds, const char *why) {
  if (holds) return;
  fputs(why, stderr);
  exit(1);
}

static void *allocate(void *context, size_t bytes) {
  void *memory;
  require(!posix_memalign(&memory, 64, bytes + !bytes), "out of memory");
  return memory;
}

static void *take(size_t bytes) {
  void *memory = allocate(NULL, bytes);
  require(fread(memory, 1, bytes, stdin) == bytes, "an input is cut short");
  return memory;
}

#if IS_MEASURED
#ifndef PREFIX
size_t model_table_words(void);
int model_measure(void *, const model_tensor[], model_tensor[]);
#endif

/* After the inputs' data come their tensors, the seed, and the outputs' ranks. An output's size is
 * that of an element, and its extents go before its data. With no threads, it only measures. */
static int run(void *data[], size_t sizes[], int inputs, int outputs, int threads) {
  model_tensor *given = take(inputs * sizeof *given);
  model_tensor *found = calloc(outputs + 1, sizeof *found);
  if (!threads) {
    int status = model_measure(allocate(NULL, model_table_words() * sizeof(size_t)), given, found);
    fwrite(found, sizeof *found, outputs, stdout);
    return status;
  }
  for (int i = 0; i < inputs; i++) given[i].data = data[i];
  const uint64_t *seed = take(2 * sizeof *seed);
  const unsigned char *ranks = take(outputs);
#if HAS_FLOW
  model_seed(seed[0], seed[1]);
#endif
  int status = model_call(given, found, allocate, NULL, threads);
  for (int i = 0; i < outputs && !status; i++) {
    size_t count = 1;
    for (int axis = 0; axis < ranks[i]; axis++) count *= found[i].shape[axis];
    fwrite(found[i].shape, sizeof(int64_t), ranks[i], stdout);
    if (count) fwrite(found[i].data, sizes[inputs + i], count, stdout);
    sizes[inputs + i] = 0;
  }
  return status;
}
#else
static int run(void *data[], const size_t sizes[], int inputs, int outputs, int threads) {
  for (int i = inputs; i < inputs + outputs; i++) data[i] = allocate(NULL, sizes[i]);
  void *workspace = allocate(NULL, model_workspace_size(threads));
  return model_run((const void *const *)data, data + inputs, workspace, threads);
}
#endif

/* usage: driver THREADS INPUT_COUNT BYTES...   (the size of each input, then of each output) */
int main(int argc, char **argv) {
  int threads = atoi(argv[1]), inputs = atoi(argv[2]), count = argc - 3;
  void *data[count + 1];
  size_t sizes[count + 1];
  for (int i = 0; i < count; i++) {
    sizes[i] = strtoull(argv[i + 3], NULL, 10);
    if (i < inputs) data[i] = take(sizes[i]);
  }
  int status = run(data, sizes, inputs, count - inputs, threads);
  model_release();
  require(!status, model_error(status));
  for (int i = inputs; i < count; i++)
    if (sizes[i]) fwrite(data[i], 1, sizes[i], stdout);
  return 0;
}
"""

_LIBRARY_HEADER = r"""
#include <dlfcn.h>
#include <stdint.h>

typedef struct { void *data; int64_t shape[16]; } model_tensor;

static void *find(const char *name) {
  void *library = dlopen(getenv("STEPWELL_LIBRARY"), RTLD_NOW);
  void *function = library ? dlsym(library, name) : NULL;
  if (function) return function;
  fputs(dlerror(), stderr);
  exit(1);
}

#define model_workspace_size ((size_t (*)(int))find(PREFIX "_workspace_size"))
#define model_run ((int (*)(const void *const *, void *const *, void *, int))find(PREFIX "_run"))
#define model_table_words ((size_t (*)(void))find(PREFIX "_table_words"))
#define model_measure ((int (*)(void *, void *, void *))find(PREFIX "_measure"))
#define model_call \
  ((int (*)(void *, void *, void *(*)(void *, size_t), void *, int))find(PREFIX "_call"))
#define model_seed ((void (*)(uint64_t, uint64_t))find(PREFIX "_seed"))
#define model_release ((void (*)(void))find(PREFIX "_release"))
#define model_error ((const char *(*)(int))find(PREFIX "_error"))
"""


def source(model: Summary | Image) -> str:
    return (
        f"#define IS_MEASURED {model.is_measured:d}\n#define HAS_FLOW {model.has_flow:d}{_SOURCE}"
    )


def library_header(prefix: str) -> str:
    """A `model.h` that finds the functions in a shared library. The prefix is an identifier."""
    return f'#define PREFIX "{prefix}"{_LIBRARY_HEADER}'
