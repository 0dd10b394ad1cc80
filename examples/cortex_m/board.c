/* Start-up, files and counters for qemu's Cortex-M boards. A vendor's kit has its own. */
#include "board.h"

#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK REGISTER(0xE000E018)

enum { OPEN = 1, PRINT = 4, WRITE = 5, READ = 6, EXIT = 0x18, FOR_READING = 1, FOR_WRITING = 5 };
enum { SUCCESS = 0x20026, FAILURE = 0x20023, TICK_MASK = 0xFFFFFF, UNTOUCHED = 0x5AA5C33C };

extern char data_start[], data_end[], data_in_flash[];
extern uint32_t bss_end[], stack_end[];
static uintptr_t input, output;
static uint32_t started, ticks;
int main(void);

static uintptr_t semihost(uintptr_t operation, const void *argument) {
  register uintptr_t r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

int board_read(void *frame, size_t bytes) {
  return semihost(READ, (uintptr_t[]){input, (uintptr_t)frame, bytes}) == 0;
}

void board_write(const void *result, size_t bytes) {
  semihost(WRITE, (uintptr_t[]){output, (uintptr_t)result, bytes});
}

/* With `-icount`, qemu's clock moves on by the same time for each instruction. */
void board_start_counting(void) { started = SYSTICK; }
void board_stop_counting(void) { ticks += (started - SYSTICK) & TICK_MASK; }

static void print(const char *name, uint32_t number) {
  char text[13] = {[11] = '\n'}, *digit = text + 11;
  do *--digit = '0' + number % 10;
  while (number /= 10);
  semihost(PRINT, name);
  semihost(PRINT, digit);
}

static void report(void) {
  uint32_t *deepest = bss_end, turns = 500000;
  while (*deepest == UNTOUCHED) deepest++;
  print("stack ", 4 * (stack_end - deepest));
  print("ticks ", ticks);
  ticks = 0;
  board_start_counting();
  __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(turns) : : "cc");
  board_stop_counting();
  print("ticks_in_a_million ", ticks);
}

void reset(void) {
  CPACR |= 0xF << 20; /* The model needs the FPU, and Helium, which are off at first. */
  __asm__ volatile("dsb; isb");
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(data_end, 0, (char *)bss_end - data_end);
  for (volatile uint32_t *word = bss_end; word < stack_end - 32; word++) *word = UNTOUCHED;
  SYSTICK_RELOAD = TICK_MASK;
  SYSTICK_CONTROL = 5; /* Count the core's clock. */
  input = semihost(OPEN, (uintptr_t[]){(uintptr_t) "input", FOR_READING, 5});
  output = semihost(OPEN, (uintptr_t[]){(uintptr_t) "output", FOR_WRITING, 6});
  int status = main();
  report();
  semihost(EXIT, (void *)(status ? FAILURE : SUCCESS));
}

static void fault(void) { semihost(EXIT, (void *)FAILURE); }

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_end, reset, fault, fault};
