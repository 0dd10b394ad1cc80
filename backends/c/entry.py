"""How the C file measures a call and runs its launches, and the functions of the C ABI."""

from ...dialects.plan import ALIGNMENT
from ...lowering.launch_table import LEAST_SLOT_BYTES, table_bytes
from ...runtime import abi
from ...runtime.summary import Summary
from ...targets import Target
from . import streams

# C99 has no clock that every system keeps, so pauses go by multiply-adds and bytes. This many take
# a tenth of a second at 5 billion a second.
_WORK_BETWEEN_PAUSES = 500_000_000
_WORK_OF_A_STEP = 50

_MEASURE = """
static sw_word sw_least(sw_word a, sw_word b) {{ return a < b ? a : b; }}
static sw_word sw_most(sw_word a, sw_word b) {{ return a > b ? a : b; }}

/* Runs a step of arithmetic, or one that takes the `given` extent. Returns its status if it fails,
 * or if its result is cut short. */
static int sw_step(const sw_word *step, sw_word *table, int64_t given) {{
  const sw_word a = table[step[SW_STEP_LEFT]], b = table[step[SW_STEP_RIGHT]];
  sw_word *const result = table + step[SW_STEP_RESULT], bound, kept = a;
  switch (step[SW_STEP_OPERATION]) {{
    case SW_OPERATION_AXIS:
    case SW_OPERATION_READ:
      if (given < 0 || given > SW_LIMIT) return (int)step[SW_STEP_STATUS];
      *result = (sw_word)given;
      break;
    case SW_OPERATION_ADD:
      kept = sw_least(sw_most(a, -SW_LIMIT - sw_least(b, 0)), SW_LIMIT - sw_most(b, 0));
      *result = kept + b;
      break;
    case SW_OPERATION_MULTIPLY:
      bound = SW_LIMIT / sw_most(sw_most(b, -b), 1);
      kept = sw_least(sw_most(a, -bound), bound);
      *result = kept * b;
      break;
    case SW_OPERATION_FLOORDIV: *result = b <= 0 ? 0 : a < 0 ? -1 - (-1 - a) / b : a / b; break;
    case SW_OPERATION_MIN: *result = sw_least(a, b); break;
    case SW_OPERATION_MAX: *result = sw_most(a, b); break;
    case SW_OPERATION_BROADCAST: *result = a == 1 ? b : a; break;
    default: kept = sw_most(a, b);
  }}
  return kept == a ? 0 : (int)step[SW_STEP_STATUS];
}}
"""

_ACT = """
/* Runs a late step that is no launch. Returns a status, or -1 if a slot needs memory. */
static int sw_act(const sw_word *step, const sw_frame *call, sw_word *next) {{
  sw_word *const table = (sw_word *)(uintptr_t)call->table, *record = table + step[SW_STEP_RESULT];
  const sw_word a = table[step[SW_STEP_LEFT]], b = table[step[SW_STEP_RIGHT]];
  int64_t given = 0;
  switch (step[SW_STEP_OPERATION]) {{
    case SW_OPERATION_JUMP:
      if (a > 0) *next = b;
      return 0;
    case SW_OPERATION_COPY:
      if (a > 0)
        memmove((unsigned char *)sw_buffer(call, 0, record[2], record[3]) + b,
                sw_buffer(call, 0, record[0], record[1]), (size_t)a);
      return 0;
    case SW_OPERATION_RESERVE:
      if (sw_most(a, {least_slot}) <= record[SW_SLOT_CAPACITY]) return 0;
      table[SW_HEAD_WANTED_SLOT] = step[SW_STEP_RESULT];
      table[SW_HEAD_WANTED_BYTES] =
          sw_most(sw_most(a, {least_slot}), 2 * sw_least(record[SW_SLOT_CAPACITY], SW_LIMIT / 2));
      table[SW_HEAD_KEPT_BYTES] = sw_least(b, record[SW_SLOT_CAPACITY]);
      return -1;
    case SW_OPERATION_READ:
      memcpy(&given, (const int64_t *)sw_buffer(call, 0, table[a], table[a + 1]) + b, sizeof given);
  }}
  return sw_step(step, table, given);
}}
"""

_LATE_STEP = """\
    else if (step[SW_STEP_OPERATION] != SW_OPERATION_LAUNCH) {{
      ((sw_word *)(uintptr_t)table)[SW_HEAD_THREADS] = wanted;
      if ((status = sw_act(step, &call, &next)) < 0) status = (int)(-1 - next);
      work += {step_work};
    }}
"""

_EXECUTE = """
static int sw_threads(int wanted) {{
  return wanted < 1 ? 1 : wanted > SW_MAX_THREADS ? SW_MAX_THREADS : wanted;
}}

static int sw_is_little_endian(void) {{
  const uint16_t one = 1;
  return *(const unsigned char *)&one == 1;
}}

/* The record of an input or, after those, of an output. */
static const sw_word *sw_port(const sw_word *table, int number) {{
  return table + table[SW_HEAD_FIRST_PORT] + number * SW_PORT_WORDS;
}}

/* Compares the inputs' shapes with the table's, and writes those of the outputs. */
static int sw_shapes(const sw_word *table, const {name}_tensor inputs[], {name}_tensor outputs[]) {{
  for (int i = 0; i < {name}_INPUT_COUNT + {name}_OUTPUT_COUNT; i++) {{
    const sw_word *port = sw_port(table, i), *extents = table + port[SW_PORT_FIRST_EXTENT];
    for (int axis = 0; axis < port[SW_PORT_RANK]; axis++) {{
      if (i >= {name}_INPUT_COUNT)
        outputs[i - {name}_INPUT_COUNT].shape[axis] = extents[axis];
      else if (inputs[i].shape[axis] != extents[axis])
        return {name}_STATUS_FIRST_SHAPE + i;
    }}
  }}
  return 0;
}}

/* Runs the late steps. With a negative `first` it runs them all. With 0 it may pause, for a slot's
 * memory or so that Python can see to signals, and gives minus the `first` that goes on. */
static int sw_launches(const sw_word *table, const void *const inputs[], void *const outputs[],
                       void *workspace, int wanted, int first) {{
  const sw_word *const steps =
      sw_program + table[SW_HEAD_FIRST_STEP] + table[SW_HEAD_STEP_COUNT] * SW_STEP_WORDS;
  const int threads = sw_acquire(wanted = sw_threads(wanted));
  sw_frame call = {{table, inputs, outputs, workspace, workspace}};
  sw_word next = first > 0 ? first - 1 : 0;
  int64_t work = 0;
  int status = 0;
  if (table[SW_HEAD_SCRATCH_BYTES]) call.scratch += table[SW_HEAD_ARENA_BYTES];
  while (!status && next < table[SW_HEAD_LATE_STEP_COUNT]) {{
    const sw_word *step = steps + next++ * SW_STEP_WORDS;
    if (first >= 0 && work > {pause})
      status = (int)-next;
{late_step}\
    else {{
      const sw_word *launch = table + step[SW_STEP_RESULT];
      const int parts = launch[SW_LAUNCH_PARTS] < threads ? (int)launch[SW_LAUNCH_PARTS] : threads;
      if (parts > 1 ? sw_parallel(launch, &call, parts) : sw_part(launch, &call, 0, 1))
        status = (int)step[SW_STEP_STATUS];
      work += launch[SW_LAUNCH_WORK];
    }}
  }}
  if (threads > 1) sw_let_go();
  return status;
}}

/* Whether these bytes could be had. For none, or for -1, nothing is asked. */
static int sw_take({name}_allocate allocate, void *context, int64_t bytes, void **memory) {{
  *memory = bytes > 0 && (uint64_t)bytes <= SIZE_MAX / 2 ? allocate(context, (size_t)bytes) : NULL;
  return bytes <= 0 || (*memory && (uintptr_t)*memory % {alignment} == 0);
}}

void {name}_release(void) {{ sw_stop(); }}
"""

_FOLLOW = """
static uint64_t sw_seed;
static size_t sw_calls;
static volatile size_t sw_interruptions;
#ifdef __GNUC__
#define SW_COUNT(at) __atomic_fetch_add(at, 1, __ATOMIC_RELAXED)
#else
#define SW_COUNT(at) ((*(at))++)
#endif

void {name}_seed(uint64_t seed, uint64_t next_call) {{
  sw_seed = seed;
  sw_calls = (size_t)next_call;
}}

void {name}_interrupt(void) {{ (void)SW_COUNT(&sw_interruptions); }}

/* Runs a call's own table, and sees to its pauses. */
static int sw_follow(void *copy, const void *const inputs[], void *const outputs[], void *workspace,
                     int threads, {name}_allocate allocate, void *context) {{
  const size_t interruptions = sw_interruptions;
  const uint64_t seed[2] = {{sw_seed, SW_COUNT(&sw_calls)}};
  sw_word *const table = copy;
  int status = 0;
  memcpy(table + SW_HEAD_SEED, seed, sizeof seed);
  while ((status = sw_launches(table, inputs, outputs, workspace, threads, -status)) < 0) {{
    sw_word *const slot = table + table[SW_HEAD_WANTED_SLOT];
    void *memory;
    if (sw_interruptions != interruptions) return {name}_STATUS_INTERRUPTED;
    if (slot == table) continue;
    if (!sw_take(allocate, context, table[SW_HEAD_WANTED_BYTES], &memory))
      return {name}_STATUS_NO_MEMORY;
    if (table[SW_HEAD_KEPT_BYTES])
      memcpy(memory, (void *)(uintptr_t)slot[SW_SLOT_ADDRESS], (size_t)table[SW_HEAD_KEPT_BYTES]);
    slot[SW_SLOT_ADDRESS] = (sw_word)(uintptr_t)memory;
    slot[SW_SLOT_CAPACITY] = table[SW_HEAD_WANTED_BYTES];
    table[SW_HEAD_WANTED_SLOT] = 0;
  }}
  return status;
}}
"""

_RUN_FIXED = "  return sw_launches(sw_program, inputs, outputs, workspace, threads, first);\n"
_RUN_FLOW = """\
  (void)first;
  memcpy(workspace, sw_program, {name}_table_words() * sizeof(sw_word));
  return sw_follow(
      workspace, inputs, outputs, (unsigned char *)workspace + {own_table}, threads, NULL, NULL);
"""

_FIXED = """
size_t {name}_workspace_size(int threads) {{
  const size_t scratch = (size_t)sw_threads(threads) * (size_t)sw_program[SW_HEAD_SCRATCH_BYTES];
  const size_t size = (size_t)sw_program[SW_HEAD_ARENA_BYTES] + scratch + {own_table};
  return size ? size : {alignment}; /* For 0, an allocator may give null. */
}}

int {name}_resume(const void *const[], void *const[], void *, int, int);
int {name}_resume(
    const void *const inputs[], void *const outputs[], void *workspace, int threads, int first) {{
  if (!sw_is_little_endian()) return {unsupported};
  if (threads < 1 || (uintptr_t)workspace % {alignment}) return {bad};
{null_checks}\
{run}\
}}

int {name}_run(const void *const inputs[], void *const outputs[], void *workspace, int threads) {{
  return {name}_resume(inputs, outputs, workspace, threads, -1);
}}
"""

_OPEN = """
/* The halves of `{name}_call`, for a loader that vouches for their arguments. */
size_t {name}_table_words(void);
size_t {name}_table_words(void) {{ return (size_t)sw_program[SW_HEAD_FIRST_STEP]; }}

int {name}_measure(void *, const {name}_tensor[], {name}_tensor[]);
int {name}_measure(void *table, const {name}_tensor inputs[], {name}_tensor outputs[]) {{
  const sw_word *step = sw_program + sw_program[SW_HEAD_FIRST_STEP];
  memcpy(table, sw_program, {name}_table_words() * sizeof(sw_word));
  for (sw_word i = 0; i < sw_program[SW_HEAD_STEP_COUNT]; i++, step += SW_STEP_WORDS) {{
    const sw_word input = sw_program[step[SW_STEP_LEFT]], axis = sw_program[step[SW_STEP_RIGHT]];
    const int is_axis = step[SW_STEP_OPERATION] == SW_OPERATION_AXIS;
    const int status = sw_step(step, table, is_axis ? inputs[input].shape[axis] : 0);
    if (status) return status;
  }}
  return sw_shapes(table, inputs, outputs);
}}

int {name}_execute(const void *, const void *const[], void *const[], void *, int, int);
int {name}_execute(const void *table, const void *const inputs[], void *const outputs[],
                   void *workspace, int threads, int first) {{
  return sw_launches(table, inputs, outputs, workspace, threads, first);
}}
"""

_FIXED_TABLE = """\
  const sw_word *table = sw_program;
  int status = sw_shapes(table, inputs, outputs);
"""

_OPEN_TABLE = """\
  void *copy;
  if (!sw_take(allocate, context, (int64_t)({name}_table_words() * sizeof(sw_word)), &copy))
    return {name}_STATUS_NO_MEMORY;
  const sw_word *table = copy;
  int status = {name}_measure(copy, inputs, outputs);
"""

_CALL = """
{call}(const {name}_tensor inputs[], {name}_tensor outputs[], {name}_allocate allocate,
                void *context, int threads{stream}) {{
  const void *given[{name}_INPUT_COUNT + 1] = {{NULL}};
  void *results[{name}_OUTPUT_COUNT + 1] = {{NULL}}, *workspace;
  if (!sw_is_little_endian()) return {unsupported};
  if (threads < 1 || !allocate) return {bad};
  if (({name}_INPUT_COUNT > 0 && !inputs) || ({name}_OUTPUT_COUNT > 0 && !outputs)) return {bad};
{table}\
  if (status) return status;
  for (int i = 0; i < {name}_INPUT_COUNT; i++) {{
    given[i] = inputs[i].data;
    if (!given[i] && sw_port(table, i)[SW_PORT_BYTES]) return {bad};
  }}
  const int64_t scratch = (int64_t)sw_threads(threads) * table[SW_HEAD_SCRATCH_BYTES];
  if (!sw_take(allocate, context, table[SW_HEAD_ARENA_BYTES] + scratch, &workspace))
    return {name}_STATUS_NO_MEMORY;
{place}\
  for (int i = 0; i < {name}_OUTPUT_COUNT; i++) {{
    const sw_word bytes = sw_port(table, {name}_INPUT_COUNT + i)[SW_PORT_BYTES];
    if (!results[i] && !sw_take(allocate, context, bytes, &results[i]))
      return {name}_STATUS_NO_MEMORY;
    outputs[i].data = results[i];
  }}
{finish}\
}}
"""

_FINISH_FIXED = "  return sw_launches(table, given, results, workspace, threads, -1);\n"
_FINISH_FLOW = """\
  status = sw_follow(copy, given, results, workspace, threads, allocate, context);
  for (int i = 0; i < {name}_OUTPUT_COUNT; i++) {{
    const sw_word slot = sw_port(table, {name}_INPUT_COUNT + i)[SW_PORT_SLOT];
    if (slot) outputs[i].data = (void *)(uintptr_t)table[slot + SW_SLOT_ADDRESS];
  }}
  return status ? status : sw_shapes(table, inputs, outputs);
"""


def functions(summary: Summary, target: Target, name: str) -> str:
    is_measured, has_flow = summary.is_measured, summary.has_flow
    carries, appends = bool(summary.carried), any(each.store for each in summary.carried)
    fields = {
        "name": name,
        "alignment": ALIGNMENT,
        "unsupported": abi.UNSUPPORTED_CPU,
        "bad": abi.BAD_ARGUMENT,
        "pause": _WORK_BETWEEN_PAUSES,
        "step_work": _WORK_OF_A_STEP,
        "least_slot": LEAST_SLOT_BYTES,
        "own_table": table_bytes(summary, target) if summary.has_fixed_memory else 0,
        "null_checks": _null_checks(summary),
    }
    choices = {
        "table": _OPEN_TABLE if is_measured else _FIXED_TABLE,
        "late_step": _LATE_STEP if has_flow else "",
        "run": _RUN_FLOW if has_flow else _RUN_FIXED,
        "finish": _FINISH_FLOW if has_flow else _FINISH_FIXED,
        "call": "static int sw_call" if carries else "int {name}_call",
        "stream": ", {name}_stream *stream" if carries else "",
        "place": streams.PLACE if carries else "",
        "plain_call": streams.CALL_AS_STREAM if appends else streams.PLAIN_CALL,
    }
    parts = [
        (_MEASURE, is_measured),
        (_ACT, has_flow),
        (_EXECUTE, True),
        (_FOLLOW, has_flow),
        (_OPEN, is_measured),
        (_FIXED, summary.has_fixed_memory),
        (streams.BEFORE_CALL, carries),
        (_CALL, True),
        (streams.AFTER_CALL, carries),
    ]
    chosen = {key: text.format(**fields) for key, text in choices.items()}
    return "".join(text for text, is_needed in parts if is_needed).format(**fields, **chosen)


def _null_checks(summary: Summary) -> str:
    needed = (
        ["workspace"] if summary.has_flow or summary.arena_bytes or summary.scratch_bytes else []
    )
    for array, ports in ("inputs", summary.inputs), ("outputs", summary.outputs):
        if filled := [f"{array}[{i}]" for i, port in enumerate(ports) if all(port.shape)]:
            needed += array, *filled
    return "".join(f"  if (!{pointer}) return {abi.BAD_ARGUMENT};\n" for pointer in needed)
