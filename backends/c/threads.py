"""How the C file splits a launch between threads.

`-fopenmp` asks for threads, but OpenMP's own hang in the child of a `fork`, outlive `dlclose`, take
the program's signals and keep a float mode of their own. So where there are POSIX threads, the file
has a pool that works as that of `lowering/plan_to_llvm/pool.py` does.
"""

# It goes before any header of the system's.
PRELUDE = """\
/* Define SW_PTHREADS as 1 for threads without -fopenmp. */
#ifndef SW_PTHREADS
#if defined(_OPENMP) && defined(__GNUC__) && (defined(__unix__) || defined(__APPLE__))
#define SW_PTHREADS 1
#else
#define SW_PTHREADS 0
#endif
#endif

#if SW_PTHREADS
#if defined(__STRICT_ANSI__) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200112L
#endif
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>
#endif
"""

# It defines `sw_acquire`, `sw_parallel`, `sw_let_go` and `sw_stop`.
POOL = """\
/* Where a buffer is. The caller need not give tensors that are empty. */
static void *sw_buffer(const sw_frame *call, int part, sw_word space, sw_word position) {
  if (space == SW_RUN_INPUT) return call->inputs ? (void *)(uintptr_t)call->inputs[position] : NULL;
  if (space == SW_RUN_OUTPUT) return call->outputs ? call->outputs[position] : NULL;
  if (space == SW_RUN_CONSTANT) return (void *)(uintptr_t)sw_weights[position];
  if (space == SW_RUN_SIZES) return (void *)(uintptr_t)(call->table + position);
  if (space == SW_RUN_SLOT) {
    const sw_word *slot = call->table + position;
    return (void *)((uintptr_t)slot[SW_SLOT_ADDRESS] + (uintptr_t)(part * slot[SW_SLOT_STRIDE]));
  }
  if (!call->arena) return NULL;
  if (space == SW_RUN_ARENA) return call->arena + position;
  return call->scratch + part * call->table[SW_HEAD_SCRATCH_BYTES] + position;
}

/* Runs one of a launch's equal parts. Returns non-zero if a check failed. */
static int sw_part(const sw_word *launch, const sw_frame *call, int part, int parts) {
  const int64_t tasks = launch[SW_LAUNCH_TASKS];
  const ptrdiff_t begin = (ptrdiff_t)(tasks * part / parts);
  const ptrdiff_t end = (ptrdiff_t)(tasks * (part + 1) / parts);
  const sw_word *argument = call->table + launch[SW_LAUNCH_FIRST_ARGUMENT];
  void *buffers[SW_MAX_BUFFERS] = {NULL};
  for (sw_word i = 0; i < launch[SW_LAUNCH_ARGUMENT_COUNT]; i++, argument += 2)
    buffers[i] = sw_buffer(call, part, argument[0], argument[1]);
  return sw_tasks[launch[SW_LAUNCH_TASK_FUNCTION]](buffers, begin, end);
}

#if SW_PTHREADS
#define SW_LOAD(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
#define SW_STORE(at, value) __atomic_store_n(at, value, __ATOMIC_SEQ_CST)
#define SW_SWAP(at, old, value) __sync_bool_compare_and_swap(at, old, value)

/* Whoever turns a worker's state from open to taken runs its part. */
enum { SW_DONE, SW_OPEN, SW_TAKEN, SW_STOP };
typedef struct {
  int state, parts, failed, is_asleep;
  const sw_word *launch;
  const sw_frame *call;
  pthread_t thread;
  char apart[128];
} sw_worker;

/* A `fork` copies no threads, so this notes which process holds it, and whose workers it has. */
static struct {
  pid_t holder, process;
  int count;
  unsigned runs;
  fenv_t float_mode;
  pthread_mutex_t mutex;
  pthread_cond_t called;
  sw_worker workers[SW_MAX_THREADS];
} sw_pool;

static int sw_is_called(sw_worker *worker) {
  const int state = SW_LOAD(&worker->state);
  return state == SW_OPEN || state == SW_STOP;
}

static int64_t sw_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* One turn of a wait that began then. After 50 microseconds, others may have the core. */
static int64_t sw_waited(int64_t since) {
  const int64_t waited = sw_microseconds() - since;
  if (waited > 50) sched_yield();
  return waited;
}

static void sw_finish(sw_worker *worker) {
  const int part = (int)(worker - sw_pool.workers);
  worker->failed = sw_part(worker->launch, worker->call, part, worker->parts);
  SW_STORE(&worker->state, SW_DONE);
}

static void *sw_work(void *argument) {
  sw_worker *const worker = argument;
  for (unsigned run = 0;;) {
    const int64_t since = sw_microseconds();
    while (!sw_is_called(worker)) {
      if (sw_waited(since) < 1000) continue;
      pthread_mutex_lock(&sw_pool.mutex);
      SW_STORE(&worker->is_asleep, 1);
      while (!sw_is_called(worker) && SW_LOAD(&worker->is_asleep))
        pthread_cond_wait(&sw_pool.called, &sw_pool.mutex);
      SW_STORE(&worker->is_asleep, 0);
      pthread_mutex_unlock(&sw_pool.mutex);
      break;
    }
    if (SW_LOAD(&worker->state) == SW_STOP) return NULL;
    if (!SW_SWAP(&worker->state, SW_OPEN, SW_TAKEN)) continue;
    if (run != sw_pool.runs) fesetenv(&sw_pool.float_mode);
    run = sw_pool.runs;
    sw_finish(worker);
  }
}

/* Wakes those of the first so many workers that sleep. */
static void sw_wake(int count) {
  int i = 1;
  while (i <= count && !SW_LOAD(&sw_pool.workers[i].is_asleep)) i++;
  if (i > count) return;
  pthread_mutex_lock(&sw_pool.mutex);
  for (; i <= count; i++) SW_STORE(&sw_pool.workers[i].is_asleep, 0);
  pthread_cond_broadcast(&sw_pool.called);
  pthread_mutex_unlock(&sw_pool.mutex);
}

/* Whether this thread now has the pool to itself. */
static int sw_hold(void) {
  const pid_t process = getpid(), holder = SW_LOAD(&sw_pool.holder);
  if (holder == process || !SW_SWAP(&sw_pool.holder, holder, process)) return 0;
  if (sw_pool.process != process) {
    sw_pool.process = process;
    sw_pool.count = 0;
    pthread_mutex_init(&sw_pool.mutex, NULL);
    pthread_cond_init(&sw_pool.called, NULL);
  }
  return 1;
}

static void sw_let_go(void) { SW_STORE(&sw_pool.holder, 0); }

/* Whether another worker could start. It takes no signals but those of its own faults. */
static int sw_start(sw_worker *worker) {
  worker->state = SW_DONE;
  worker->is_asleep = 0;
#ifdef _WIN32 /* It has no signals to block. */
  return !pthread_create(&worker->thread, NULL, sw_work, worker);
#else
  const int faults[] = {SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGSYS};
  sigset_t blocked, own;
  int error;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &own);
  error = pthread_create(&worker->thread, NULL, sw_work, worker);
  pthread_sigmask(SIG_SETMASK, &own, NULL);
  return !error;
#endif
}

/* How many threads a run may use. If more than 1, the pool is held. */
static int sw_acquire(int threads) {
  if (threads < 2 || !sw_hold()) return 1;
  while (sw_pool.count + 1 < threads && sw_start(&sw_pool.workers[sw_pool.count + 1]))
    sw_pool.count++;
  fegetenv(&sw_pool.float_mode);
  sw_pool.runs++;
  if (sw_pool.count + 1 < threads) threads = sw_pool.count + 1;
  if (threads == 1) sw_let_go();
  return threads;
}

static int sw_parallel(const sw_word *launch, const sw_frame *call, int parts) {
  sw_worker *const first = &sw_pool.workers[1], *const end = sw_pool.workers + parts;
  int failed;
  for (sw_worker *worker = first; worker < end; worker++) {
    worker->launch = launch;
    worker->call = call;
    worker->parts = parts;
    SW_STORE(&worker->state, SW_OPEN);
  }
  sw_wake(parts - 1);
  failed = sw_part(launch, call, 0, parts);
  for (sw_worker *worker = first; worker < end; worker++)
    if (SW_SWAP(&worker->state, SW_OPEN, SW_TAKEN)) sw_finish(worker);
  for (sw_worker *worker = first; worker < end; worker++) {
    const int64_t since = sw_microseconds();
    while (SW_LOAD(&worker->state) != SW_DONE) sw_waited(since);
    failed |= worker->failed;
  }
  return failed;
}

/* Waits for any run that holds the pool, then joins the workers. */
static void sw_stop(void) {
  while (!sw_hold()) sched_yield();
  for (int i = 1; i <= sw_pool.count; i++) SW_STORE(&sw_pool.workers[i].state, SW_STOP);
  sw_wake(sw_pool.count);
  for (; sw_pool.count; sw_pool.count--) pthread_join(sw_pool.workers[sw_pool.count].thread, NULL);
  sw_let_go();
}
#else
static int sw_acquire(int threads) { return threads; }
static void sw_let_go(void) {}
static void sw_stop(void) {}

static int sw_parallel(const sw_word *launch, const sw_frame *call, int parts) {
  int failed = 0, part;
#ifdef _OPENMP
#pragma omp parallel for num_threads(parts) reduction(| : failed)
#endif
  for (part = 0; part < parts; part++) failed |= sw_part(launch, call, part, parts);
  return failed;
}
#endif
"""
