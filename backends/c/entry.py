"""How the C file measures a call and runs its launches, and the functions of the C ABI."""

from ...dialects.plan import ALIGNMENT
from ...runtime import abi
from ...runtime.summary import Summary

# C99 has no clock that every system keeps, so pauses go by multiply-adds and bytes. This many take
# a tenth of a second at 5 billion a second.
_WORK_BETWEEN_PAUSES = 500_000_000

_MEASURE = """
static sw_word sw_least(sw_word a, sw_word b) {{ return a < b ? a : b; }}
static sw_word sw_most(sw_word a, sw_word b) {{ return a > b ? a : b; }}

/* Runs a step of the size program. Returns 0 if it fails, or if its result is cut short. */
static int sw_step(const sw_word *step, sw_word *table, const {name}_tensor inputs[]) {{
  const sw_word a = table[step[SW_STEP_LEFT]], b = table[step[SW_STEP_RIGHT]];
  sw_word *const result = table + step[SW_STEP_RESULT], bound, kept = a;
  switch (step[SW_STEP_OPERATION]) {{
    case SW_OPERATION_AXIS:
      if (inputs[a].shape[b] < 0 || inputs[a].shape[b] > SW_LIMIT) return 0;
      *result = (sw_word)inputs[a].shape[b];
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
    default: return a >= b;
  }}
  return kept == a;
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

/* For Python, which sees to signals between calls, this begins at launch `first`, and may pause,
 * giving minus the number of the next. With a negative `first` it runs the whole model. */
static int sw_launches(const sw_word *table, const void *const inputs[], void *const outputs[],
                       void *workspace, int threads, int first) {{
  sw_frame call = {{table, inputs, outputs, workspace, workspace}};
  int64_t work = 0;
  int status = 0;
  if (table[SW_HEAD_SCRATCH_BYTES]) call.scratch += table[SW_HEAD_ARENA_BYTES];
  threads = sw_acquire(sw_threads(threads));
  for (int i = first < 0 ? 0 : first; !status && i < table[SW_HEAD_LAUNCH_COUNT]; i++) {{
    const sw_word *launch = table + SW_HEAD_WORDS + i * SW_LAUNCH_WORDS;
    const int parts = launch[SW_LAUNCH_PARTS] < threads ? (int)launch[SW_LAUNCH_PARTS] : threads;
    if (first >= 0 && i > first && work >= {pause})
      status = -i;
    else if (parts > 1 ? sw_parallel(launch, &call, parts) : sw_part(launch, &call, 0, 1))
      status = {first} + i;
    work += launch[SW_LAUNCH_WORK];
  }}
  if (threads > 1) sw_let_go();
  return status;
}}

void {name}_release(void) {{ sw_stop(); }}
"""

_FIXED = """
size_t {name}_workspace_size(int threads) {{
  const size_t scratch = (size_t)sw_threads(threads) * (size_t)sw_program[SW_HEAD_SCRATCH_BYTES];
  const size_t size = (size_t)sw_program[SW_HEAD_ARENA_BYTES] + scratch;
  return size ? size : {alignment}; /* For 0, an allocator may give null. */
}}

int {name}_resume(const void *const[], void *const[], void *, int, int);
int {name}_resume(
    const void *const inputs[], void *const outputs[], void *workspace, int threads, int first) {{
  if (!sw_is_little_endian()) return {unsupported};
  if (threads < 1 || (uintptr_t)workspace % {alignment}) return {bad};
{null_checks}\
  return sw_launches(sw_program, inputs, outputs, workspace, threads, first);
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
  for (sw_word i = 0; i < sw_program[SW_HEAD_STEP_COUNT]; i++, step += SW_STEP_WORDS)
    if (!sw_step(step, table, inputs) && step[SW_STEP_STATUS]) return (int)step[SW_STEP_STATUS];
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
  const int status = sw_shapes(table, inputs, outputs);
"""

_OPEN_TABLE = """\
  void *copy;
  if (!sw_take(allocate, context, (int64_t)({name}_table_words() * sizeof(sw_word)), &copy))
    return {name}_STATUS_NO_MEMORY;
  const sw_word *table = copy;
  const int status = {name}_measure(copy, inputs, outputs);
"""

_CALL = """
/* Whether these bytes could be had. For none, nothing is asked. */
static int sw_take({name}_allocate allocate, void *context, int64_t bytes, void **memory) {{
  *memory = bytes && (uint64_t)bytes <= SIZE_MAX / 2 ? allocate(context, (size_t)bytes) : NULL;
  return !bytes || (*memory && (uintptr_t)*memory % {alignment} == 0);
}}

int {name}_call(const {name}_tensor inputs[], {name}_tensor outputs[], {name}_allocate allocate,
                void *context, int threads) {{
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
  for (int i = 0; i < {name}_OUTPUT_COUNT; i++) {{
    const sw_word bytes = sw_port(table, {name}_INPUT_COUNT + i)[SW_PORT_BYTES];
    if (!sw_take(allocate, context, bytes, &results[i])) return {name}_STATUS_NO_MEMORY;
    outputs[i].data = results[i];
  }}
  return sw_launches(table, given, results, workspace, threads, -1);
}}
"""


def functions(summary: Summary, name: str) -> str:
    parts = [_EXECUTE, _MEASURE, _OPEN] if summary.is_open else [_EXECUTE, _FIXED]
    return "".join([*parts, _CALL]).format(
        name=name,
        alignment=ALIGNMENT,
        unsupported=abi.UNSUPPORTED_CPU,
        bad=abi.BAD_ARGUMENT,
        first=abi.FIRST_LAUNCH_STATUS,
        pause=_WORK_BETWEEN_PAUSES,
        null_checks=_null_checks(summary),
        table=(_OPEN_TABLE if summary.is_open else _FIXED_TABLE).format(name=name),
    )


def _null_checks(summary: Summary) -> str:
    needed = ["workspace"] if summary.arena_bytes or summary.scratch_bytes else []
    for array, ports in ("inputs", summary.inputs), ("outputs", summary.outputs):
        if filled := [f"{array}[{i}]" for i, port in enumerate(ports) if all(port.shape)]:
            needed += array, *filled
    return "".join(f"  if (!{pointer}) return {abi.BAD_ARGUMENT};\n" for pointer in needed)
