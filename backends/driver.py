"""A C program that loads exported libraries and calls them, as its standard input asks.

It is linked statically, and maps a library itself, against its own C library. So it needs nothing
of the system that it runs on, be that an emulator or a device, and it writes no file.

A request is a `Request` and its fields, which are 64-bit words but for data. An answer is parts,
each of which is its size and its bytes, and then `END`. `BEAT` comes once a second between any two.
"""

from collections.abc import Iterable
from enum import IntEnum

from ..runtime.abi import TENSOR_FIELDS
from ..runtime.table import Head, Tally
from ..targets.features import AUXILIARY_KEYS, FEATURES

END, BEAT = -1, -2
# What the driver calls in a library, less the prefix.
ENTRIES = (
    *("workspace_size", "run", "table_words", "measure", "call"),
    *("seed", "tally", "release", "error"),
)


class Request(IntEnum):
    """Each is the C function of its name."""

    DESCRIBE = 0
    FETCH = 1
    LOAD = 2
    UNLOAD = 3
    MEASURE = 4
    CALL = 5


_MATHS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 floor
    fma fmax fmin fmod ldexp log log10 log1p log2 nearbyint pow rint round sin sincos sinh sqrt tan
    tanh trunc
"""
_OTHERS = """
    abort calloc clock_gettime free getauxval getpid malloc memcmp memcpy memmove memset raise
    pthread_cond_destroy pthread_cond_init pthread_cond_signal pthread_cond_wait pthread_create
    pthread_join pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock pthread_mutex_trylock
    pthread_mutex_unlock pthread_sigmask sched_yield sigdelset sigfillset __errno_location
    __stack_chk_fail pthread_attr_destroy pthread_attr_init
"""
# What a dynamic linker would give a library for its thread-local variables, and the driver's own
# function for each. A descriptor is AArch64's way to reach such a variable.
DESCRIPTOR = "__tls_descriptor"
_OWN_IMPORTS = {"__tls_get_addr": "thread_local_address", DESCRIPTOR: "thread_local_offset"}
# What libraries take from the C library. One that takes more needs a driver of its own.
USUAL_IMPORTS = frozenset(
    [*_OTHERS.split(), *(name + suffix for name in _MATHS.split() for suffix in ("", "f"))]
).union(_OWN_IMPORTS)

_SOURCE = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define MOST_TIMES 20000
#define ENTRY(name, type) ((type)library->entries[entry_##name])

typedef struct { void *data; int64_t shape[TENSOR_FIELDS - 1]; } Tensor;
typedef struct { char *first_values; size_t stored, size; pthread_key_t key; } Locals;
typedef struct { char *base; size_t span; uintptr_t entries[ENTRY_COUNT]; Locals locals; } Library;
typedef struct { void *data; size_t size; } Block;
typedef void *(*Allocate)(void *, size_t);

extern void (*const imports[])(void);
static Library *library; /* That of the present request. No other one's code is running. */
static int answers;
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

static void require(int holds, const char *why) {
  if (!holds) _exit(write(2, why, strlen(why)) < 0 ? 2 : 1);
}

static void *checked(void *memory) {
  require(memory && memory != MAP_FAILED, "it has run out of memory\n");
  return memory;
}

static void *aligned(size_t size) {
  void *memory;
  return posix_memalign(&memory, 64, size + !size) ? NULL : memory;
}

static void *take(void *data, size_t size) {
  if (size && fread(data, 1, size, stdin) != size) _exit(0);
  return data;
}

static uint64_t word(void) {
  uint64_t value;
  take(&value, sizeof value);
  return value;
}

static void put(const char *data, size_t size) {
  for (ssize_t done; size; data += done, size -= done)
    if ((done = write(answers, data, size)) < 0) _exit(0);
}

static void part(const void *data, int64_t size) {
  pthread_mutex_lock(&writing);
  put((const char *)&size, sizeof size);
  if (size > 0) put(data, size);
  pthread_mutex_unlock(&writing);
}

static void number(int64_t value) { part(&value, sizeof value); }

/* It ends the process once the other side has gone, even in the middle of a call. */
static void *watch(void *unused) {
  struct pollfd input = {0, POLLRDHUP, 0};
  while (poll(&input, 1, 1000) <= 0) part(NULL, BEAT);
  _exit(0);
}

static void crashed(int signal) {
  require(signal != SIGILL, "the CPU lacks an instruction of the model's code\n");
  require(0, "the model's code has crashed\n");
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

#ifdef __x86_64__
static uint32_t cpuid(unsigned leaf, unsigned subleaf, int which) {
  unsigned found[4];
  if (!__get_cpuid_count(leaf, subleaf, found, found + 1, found + 2, found + 3)) return 0;
  return found[which];
}

static uint32_t saved_state(void) {
  uint32_t low = 0, high;
  if (cpuid(1, 0, 2) >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif

/* -> the cores, and each of `reported_words` */
static void describe(void) {
  cpu_set_t cores;
  number(sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores));
  const int64_t words[] = {REPORTED_WORDS};
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) number(words[i]);
}

/* size, path -> the file in pieces, or none if it cannot be read */
static void fetch(void) {
  size_t size = word();
  char *path = take(checked(calloc(size + 1, 1)), size), piece[4096];
  int file = open(path, O_RDONLY);
  for (ssize_t got; (got = read(file, piece, sizeof piece)) > 0;) part(piece, got);
  close(file);
  free(path);
}

/* The second word is the variable's offset. A thread gets its copy of them all on first use. */
void *thread_local_address(const size_t *variable) {
  Locals *locals = &library->locals;
  void *copy = pthread_getspecific(locals->key);
  if (!copy) {
    checked(posix_memalign(&copy, 4096, locals->size) ? NULL : copy);
    memcpy(memset(copy, 0, locals->size), locals->first_values, locals->stored);
    pthread_setspecific(locals->key, copy);
  }
  return (char *)copy + variable[1];
}

#ifdef __aarch64__
/* That address less the thread pointer. Its caller expects every register but x0 to be kept. */
__asm__(".pushsection .text\n .balign 4\n .global thread_local_offset\n thread_local_offset:\n"
        ".macro each_register move\n"
        ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,30\n"
        "\\move x\\n, [sp, 512 + 8 * \\n]\n .endr\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,"
        "30,31\n \\move q\\n, [sp, 16 * \\n]\n .endr\n .endm\n"
        "sub sp, sp, 768\n each_register str\n"
        "bl thread_local_address\n mrs x1, tpidr_el0\n sub x0, x0, x1\n"
        "each_register ldr\n add sp, sp, 768\n ret\n .popsection");
#else
void thread_local_offset(void) { abort(); }
#endif

/* The fields of a `Layout` -> a handle, or 0 if the library was laid out for smaller pages */
static void load(void) {
  library = checked(malloc(sizeof *library));
  size_t page = getauxval(AT_PAGESZ), reached = 0, span = library->span = word(), count = word();
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, fits = 1;
  char *base = library->base = checked(mmap(NULL, span, PROT_READ | PROT_WRITE, flags, -1, 0));
  struct { size_t start, end, rights; } segments[count];
  for (size_t i = 0; i < count; i++) {
    size_t start = word();
    segments[i].start = start & -page, segments[i].end = start + word();
    segments[i].rights = word();
    take(base + start, word());
    fits &= segments[i].start >= reached;
    reached = segments[i].end;
  }
  for (size_t left = word(); left; left--) {
    char *place = base + word();
    size_t origin = word(); /* Zero, the library, or an import */
    uintptr_t value = origin > 1 ? (uintptr_t)imports[origin - 2] : origin ? (uintptr_t)base : 0;
    value += word();
    memcpy(place, &value, sizeof value);
  }
  for (int i = 0; i < ENTRY_COUNT; i++) library->entries[i] = (uintptr_t)base + word();
  void (**constructors)(void) = (void *)(base + word());
  size_t constructor_count = word();
  Locals *locals = &library->locals;
  locals->first_values = base + word(), locals->stored = word(), locals->size = word();
  if (!fits) {
    munmap(base, span);
    free(library);
    number(0);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    char *start = base + segments[i].start, *end = base + segments[i].end;
    if (segments[i].rights & PROT_EXEC) __builtin___clear_cache(start, end);
    require(!mprotect(start, end - start, segments[i].rights), "it lets no loaded code run\n");
  }
  require(!locals->size || !pthread_key_create(&locals->key, free), "it has too many models\n");
  for (size_t i = 0; i < constructor_count; i++) constructors[i]();
  number((uintptr_t)library);
}

/* handle -> */
static void unload(void) {
  library = (Library *)(uintptr_t)word();
  ENTRY(release, void (*)(void))();
  if (library->locals.size) {
    free(pthread_getspecific(library->locals.key));
    pthread_key_delete(library->locals.key);
  }
  munmap(library->base, library->span);
  free(library);
}

/* -> the status, and its text. Gives whether all is well. */
static int report(int status) {
  const char *text = ENTRY(error, const char *(*)(int))(status);
  number(status);
  part(text, strlen(text));
  return !status;
}

/* handle, output count, input count, the inputs' tensors
 * -> `report`, the outputs' tensors, the first status that blames the data */
static void measure(void) {
  library = (Library *)(uintptr_t)word();
  size_t outputs = word(), size = word() * sizeof(Tensor);
  Tensor *given = take(checked(aligned(size)), size);
  Tensor *found = checked(calloc(outputs + 1, sizeof(Tensor)));
  size_t words = ENTRY(table_words, size_t (*)(void))();
  size_t *table = checked(calloc(words + DATA_STATUS + 1, sizeof *table));
  report(ENTRY(measure, int (*)(void *, void *, void *))(table, given, found));
  part(found, outputs * sizeof(Tensor));
  number(table[DATA_STATUS]);
  free(given), free(found), free(table);
}

/* A call gets the blocks of the last one, in order, since fresh pages are slow. */
static Block *blocks;
static size_t block_count, blocks_used;

static void *allocate(void *context, size_t size) {
  if (blocks_used == block_count) {
    blocks = checked(realloc(blocks, ++block_count * sizeof *blocks));
    blocks[blocks_used] = (Block){NULL, 0};
  }
  Block *block = blocks + blocks_used++;
  if (!block->data || block->size < size) {
    free(block->data);
    *block = (Block){aligned(size), size};
  }
  return block->data;
}

static Tensor *inputs;
static size_t input_count;

/* count, and for each its tensor, its size and its data. A count of -1 keeps the last ones. */
static void take_inputs(void) {
  int64_t count = word();
  if (count < 0) return;
  while (input_count) free(inputs[--input_count].data);
  inputs = checked(realloc(inputs, (count + 1) * sizeof *inputs));
  for (; input_count < (size_t)count; input_count++) {
    Tensor *input = take(inputs + input_count, sizeof *input);
    size_t size = word();
    input->data = take(checked(aligned(size)), size);
  }
}

static int run_fixed(Tensor *outputs, size_t *sizes, size_t count, int threads) {
  void *data[input_count + count + 1];
  for (size_t i = 0; i < input_count; i++) data[i] = inputs[i].data;
  for (size_t i = 0; i < count; i++)
    data[input_count + i] = outputs[i].data = checked(allocate(NULL, sizes[i]));
  size_t size = ENTRY(workspace_size, size_t (*)(int))(threads);
  void *workspace = checked(allocate(NULL, size));
  return ENTRY(run, int (*)(void *, void *, void *, int))(
      data, data + input_count, workspace, threads);
}

/* handle, threads, is measured, has flow, seed, the call's number, the least calls and the least
 * nanoseconds, launches to tally, output count, and each output's rank and size, `take_inputs`
 * -> `report`, then each call's nanoseconds, the last one's tallies, and each output's extents and
 * data unless it is timed. An output's size is multiplied by its extents. */
static void call(void) {
  static int64_t times[MOST_TIMES];
  library = (Library *)(uintptr_t)word();
  int threads = word(), is_measured = word(), has_flow = word(), status;
  uint64_t seed = word(), call_number = word();
  int64_t least_calls = word(), least_time = word(), calls = 0, total = 0;
  size_t tally_size = word() * TALLY_FIELDS * sizeof(int64_t), count = word();
  size_t ranks[count + 1], sizes[count + 1];
  for (size_t i = 0; i < count; i++) ranks[i] = word(), sizes[i] = word();
  take_inputs();
  Tensor *outputs = checked(calloc(count + 1, sizeof *outputs));
  void *tallies = checked(aligned(tally_size));
  if (tally_size) ENTRY(tally, void (*)(void *))(tallies);
  do {
    blocks_used = 0;
    memset(tallies, 0, tally_size);
    if (has_flow) ENTRY(seed, void (*)(uint64_t, uint64_t))(seed, call_number);
    int64_t start = now();
    status = is_measured ? ENTRY(call, int (*)(void *, void *, Allocate, void *, int))(
                               inputs, outputs, allocate, NULL, threads)
                         : run_fixed(outputs, sizes, count, threads);
    total += times[calls++] = now() - start;
  } while (!status && calls < MOST_TIMES && (calls < least_calls || total < least_time));
  if (tally_size) ENTRY(tally, void (*)(void *))(NULL);
  if (report(status)) {
    part(times, calls * sizeof *times);
    part(tallies, tally_size);
    for (size_t i = 0; i < count && !least_calls; i++) {
      for (size_t axis = 0; axis < ranks[i]; axis++) sizes[i] *= outputs[i].shape[axis];
      part(outputs[i].shape, ranks[i] * sizeof(int64_t));
      part(outputs[i].data, sizes[i]);
    }
  }
  free(outputs), free(tallies);
}

int main(void) {
  static void (*const requests[])(void) = {REQUESTS};
  static const int faults[] = {SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV};
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) signal(faults[i], crashed);
  answers = dup(1);
  dup2(2, 1); /* A user's C function may print. */
  pthread_t watcher;
  require(!pthread_create(&watcher, NULL, watch, NULL), "it cannot start a thread\n");
  for (;;) {
    requests[word()]();
    part(NULL, END);
  }
}
"""


def reported_words(architecture: str) -> dict[str, str]:
    """Each word that tells of the CPU's features, with the C that gives it."""
    words = {}
    for word in sorted({feature.word for feature in FEATURES[architecture].values()}):
        if word in AUXILIARY_KEYS:
            words[word] = f"getauxval({AUXILIARY_KEYS[word]})"
        else:
            leaf, subleaf, register = word.split(".")
            words[word] = f"cpuid({leaf}, {subleaf}, {'abcd'.index(register[1])})"
    return words | ({"xcr0": "saved_state()"} if architecture == "x86_64" else {})


def sources(architecture: str, imports: Iterable[str]) -> dict[str, str]:
    """By file name. The imports are identifiers, and are declared where no header contradicts."""
    constants = {
        "END": END,
        "BEAT": BEAT,
        "TENSOR_FIELDS": TENSOR_FIELDS,
        "TALLY_FIELDS": len(Tally),
        "DATA_STATUS": int(Head.DATA_STATUS),
        "REQUESTS": ", ".join(request.name.lower() for request in Request),
        "REPORTED_WORDS": ", ".join(reported_words(architecture).values()),
    }
    head = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    head += f"enum {{ {''.join(f'entry_{name}, ' for name in ENTRIES)}ENTRY_COUNT }};"
    aliases = {f"import_{name}": _OWN_IMPORTS.get(name, name) for name in imports}
    table = "".join(f'void {alias}(void) __asm__("{name}");\n' for alias, name in aliases.items())
    table += f"void (*const imports[])(void) = {{{', '.join(aliases)}}};\n"
    return {"driver.c": head + _SOURCE, "imports.c": table}
