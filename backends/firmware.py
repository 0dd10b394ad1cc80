"""The program that makes one call of a model on an emulated Cortex-M, and where it lies in memory.

It reads the file `request` and writes the file `reply`, through the emulator's semihosting.

    request: is it only to be measured; the seed; the call's number; then for each input its tensor,
             its bytes and its data; then for each output its rank and the bytes of an element
    reply:   the status, and its text's length and text; then for each output its tensor and data

Each number has 64 bits.
"""

from dataclasses import dataclass

SOURCE = r"""
#include "model.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, FOR_READING = 1, FOR_WRITING = 5 };
enum { FINISHED = 0x20026, FAULTED = 0x20023 };

extern char heap_start[], heap_end[], stack_end[];
static char *heap = heap_start;
static uintptr_t request, reply;

static uintptr_t semihost(uintptr_t operation, const void *argument) {
  register uintptr_t r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static size_t length_of(const volatile char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

static uintptr_t open_file(const char *name, uintptr_t mode) {
  return semihost(OPEN, (uintptr_t[]){(uintptr_t)name, mode, length_of(name)});
}

static void take(void *data, size_t size) {
  if (size) semihost(READ, (uintptr_t[]){request, (uintptr_t)data, size});
}

static void give(const void *data, size_t size) {
  if (size) semihost(WRITE, (uintptr_t[]){reply, (uintptr_t)data, size});
}

static int64_t take_number(void) {
  int64_t number;
  take(&number, sizeof number);
  return number;
}

static void give_number(int64_t number) { give(&number, sizeof number); }

/* Memory may hold anything, so it is never left as the emulator's zeros. */
static void *allocate(void *context, size_t size) {
  (void)context;
  if (size > (size_t)(heap_end - heap)) return NULL;
  char *block = __builtin_memset(heap, 0xA5, size);
  heap += (size + 63) / 64 * 64;
  return block;
}

#if IS_MEASURED
size_t model_table_words(void);
int model_measure(void *table, const model_tensor inputs[], model_tensor outputs[]);
#endif

static model_tensor inputs[model_INPUT_COUNT + 1], outputs[model_OUTPUT_COUNT + 1];

static int call(int is_only_measured) {
  uint64_t seed = take_number(), number = take_number();
  for (int i = 0; i < model_INPUT_COUNT; i++) {
    take(&inputs[i], sizeof inputs[i]);
    size_t size = take_number();
    if (!(inputs[i].data = allocate(NULL, size))) return model_STATUS_NO_MEMORY;
    take(inputs[i].data, size);
  }
#if IS_MEASURED
  if (is_only_measured)
    return model_measure(allocate(NULL, model_table_words() * sizeof(size_t)), inputs, outputs);
#endif
#ifdef model_STATUS_INTERRUPTED
  model_seed(seed, number);
#endif
  return model_call(inputs, outputs, allocate, NULL, 1);
}

static void __attribute__((noinline)) serve(void) {
  request = open_file("request", FOR_READING);
  reply = open_file("reply", FOR_WRITING);
  int is_only_measured = take_number(), status = call(is_only_measured);
  give_number(status);
  give_number(length_of(model_error(status)));
  give(model_error(status), length_of(model_error(status)));
  for (int i = 0; !status && i < model_OUTPUT_COUNT; i++) {
    int64_t rank = take_number(), size = take_number();
    for (int axis = 0; axis < rank; axis++) size *= outputs[i].shape[axis];
    give(&outputs[i], sizeof outputs[i]);
    give(outputs[i].data, is_only_measured ? 0 : size);
  }
}

void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR: the FPU and Helium are off at first. */
  __asm__ volatile("dsb; isb");
  serve();
  semihost(EXIT, (void *)FINISHED);
}

static void fault(void) { semihost(EXIT, (void *)FAULTED); }

/* The stack, then the handlers of reset, NMI and hard faults, which all other faults become. */
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_end, reset, fault, fault};
"""

_STACK_BYTES = 1 << 16


@dataclass(frozen=True)
class Board:
    """One of qemu's machines, with its largest memory, which holds all but the vectors."""

    machine: str
    start: int
    size: int

    @property
    def linker_script(self) -> str:
        """The emulator loads and zeroes every section in place, so nothing is copied at reset."""
        return f"""
            ENTRY(reset)
            MEMORY {{
              VECTORS : ORIGIN = 0, LENGTH = 1K
              ALL : ORIGIN = {self.start:#x}, LENGTH = {self.size:#x}
            }}
            SECTIONS {{
              .vectors : {{ KEEP(*(.vectors)) }} > VECTORS
              .stack (NOLOAD) : {{ . += {_STACK_BYTES}; stack_end = .; }} > ALL
              .text : {{ *(.text*) *(.rodata*) }} > ALL
              .data : {{ *(.data*) *(.bss*) *(COMMON) . = ALIGN(64); heap_start = .; }} > ALL
              /DISCARD/ : {{ *(.ARM.exidx*) }}
            }}
            heap_end = ORIGIN(ALL) + LENGTH(ALL);
        """


CORTEX_M4 = Board("mps2-an386", 0x2100_0000, 16 << 20)
CORTEX_M55 = Board("mps3-an547", 0x6000_0000, 1 << 30)
