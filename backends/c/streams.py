"""The C ABI's streams, in C. `lowering/plan_to_llvm/streams.py` has the same in LLVM."""

from ...lowering import carry_table
from ...lowering.carry_table import Carry
from ...runtime.summary import Summary

# It stands before `sw_call`, which is a call that may be given a stream.
BEFORE_CALL = """
/* Those of a value's memory, with its appended axis in whole blocks; or -1 if they are too many. */
static int64_t sw_bytes(const sw_word *carry, const int64_t *shape, sw_word block) {{
  int64_t bytes = carry[SW_CARRY_ITEM_BYTES];
  for (int axis = 0; axis < carry[SW_CARRY_RANK]; axis++) {{
    int64_t extent = shape[axis];
    if (extent < 0 || extent > SW_LIMIT) return -1;
    if (axis == carry[SW_CARRY_AXIS]) extent = (extent + block - 1) / block * block;
    if (extent && bytes > SW_LIMIT / extent) return -1;
    bytes *= extent;
  }}
  return bytes;
}}

/* Copies a value that is not empty from row-major to how the stream stores it, or back. */
static void sw_move(
    const sw_word *carry, const int64_t *shape, void *stored, void *plain, int is_inward) {{
  const size_t block = (size_t)carry[SW_CARRY_BLOCK], item = (size_t)carry[SW_CARRY_ITEM_BYTES];
  size_t outer = 1, length = 1, inner = item;
  unsigned char *next = plain;
  for (int axis = 0; axis < carry[SW_CARRY_RANK]; axis++)
    *(axis < carry[SW_CARRY_AXIS] ? &outer : axis > carry[SW_CARRY_AXIS] ? &inner : &length) *=
        (size_t)shape[axis];
  const size_t run = block == 1 ? inner : (size_t)carry[SW_CARRY_RUN] * item;
  for (size_t o = 0; o < outer; o++)
    for (size_t t = 0; t < length; t++)
      for (size_t r = 0; r < inner; r += run, next += run) {{
        unsigned char *at = stored;
        at += ((t / block * outer + o) * inner + r) * block + t % block * run;
        memcpy(is_inward ? at : next, is_inward ? next : at, run);
      }}
}}

/* Whether `*memory` has room for these bytes, or could be replaced. The first `kept` stay. */
static int sw_reserve(
    const {name}_stream *stream, void **memory, size_t *room, int64_t bytes, int64_t kept) {{
  void *larger;
  if (bytes < 0) return 0;
  if (bytes <= (int64_t)*room) return 1;
  if (*room <= SW_LIMIT / 2 && bytes < 2 * (int64_t)*room) bytes = 2 * (int64_t)*room;
  if (!sw_take(stream->allocate, stream->context, bytes, &larger)) return 0;
  if (kept) memcpy(larger, *memory, (size_t)kept);
  *memory = larger;
  *room = (size_t)bytes;
  return 1;
}}

/* Points a measured call at the memory for its carried outputs. Returns whether there is some. */
static int sw_place({name}_stream *stream, const sw_word *table, const {name}_tensor outputs[],
                    const void *given[], void *results[]) {{
  for (int i = 0; i < {name}_CARRIED_COUNT; i++) {{
    const sw_word *carry = sw_carried[i], block = carry[SW_CARRY_BLOCK];
    const int output = (int)carry[SW_CARRY_OUTPUT];
    {name}_tensor *value = &stream->values[i];
    if (sw_port(table, {name}_INPUT_COUNT + output)[SW_PORT_SLOT]) continue;
    const int64_t bytes = sw_bytes(carry, outputs[output].shape, block);
    if (carry[SW_CARRY_AXIS] < 0) {{
      if (!sw_reserve(stream, &stream->memory[i].spare, &stream->memory[i].spare_bytes, bytes, 0))
        return 0;
      results[output] = stream->memory[i].spare;
    }} else {{
      const int64_t kept = sw_bytes(carry, value->shape, block);
      if (!sw_reserve(stream, &value->data, &stream->memory[i].bytes, bytes, kept)) return 0;
      results[output] = value->data;
      /* A call that does not lengthen a store writes over it, and may fail. It gets a copy. */
      const sw_word axis = carry[SW_CARRY_AXIS];
      if (kept && value->shape[axis] == outputs[output].shape[axis]) {{
        if (!sw_reserve(stream, &stream->memory[i].spare, &stream->memory[i].spare_bytes, kept, 0))
          return 0;
        results[output] = memcpy(stream->memory[i].spare, value->data, (size_t)kept);
      }}
      given[carry[SW_CARRY_INPUT]] = results[output];
    }}
  }}
  return 1;
}}
"""

PLACE = """\
  if (stream && !sw_place(stream, table, outputs, given, results)) return {name}_STATUS_NO_MEMORY;
"""

AFTER_CALL = """
int {name}_stream_start({name}_stream *stream, const {name}_tensor initial[],
                        {name}_allocate allocate, void *context) {{
  if (!sw_is_little_endian()) return {unsupported};
  if (!stream) return {bad};
  stream->allocate = NULL;
  if (!initial || !allocate) return {bad};
  for (int i = 0; i < {name}_CARRIED_COUNT; i++) {{
    const sw_word *carry = sw_carried[i], *extents = carry + SW_CARRY_EXTENTS;
    const {name}_tensor *first = &initial[carry[SW_CARRY_INPUT]];
    {name}_tensor *value = &stream->values[i];
    int64_t bytes = sw_bytes(carry, first->shape, carry[SW_CARRY_BLOCK]);
    for (int axis = 0; axis < carry[SW_CARRY_RANK]; axis++)
      if (extents[axis] >= 0 && extents[axis] != first->shape[axis]) bytes = -1;
    if (bytes < 0) return {name}_STATUS_FIRST_SHAPE + (int)carry[SW_CARRY_INPUT];
    if (bytes && !first->data) return {bad};
    *value = *first;
    if (!sw_take(allocate, context, bytes, &value->data)) return {name}_STATUS_NO_MEMORY;
    if (bytes) sw_move(carry, first->shape, value->data, first->data, 1);
    stream->memory[i].spare = NULL;
    stream->memory[i].bytes = (size_t)bytes;
    stream->memory[i].spare_bytes = 0;
  }}
  stream->allocate = allocate;
  stream->context = context;
  return 0;
}}

int {name}_stream_run({name}_stream *stream, const {name}_tensor inputs[], {name}_tensor outputs[],
                      {name}_allocate allocate, void *context, int threads) {{
  {name}_tensor given[{name}_INPUT_COUNT];
  if (!stream || !stream->allocate || !inputs) return {bad};
  memcpy(given, inputs, sizeof given);
  for (int i = 0; i < {name}_CARRIED_COUNT; i++)
    given[sw_carried[i][SW_CARRY_INPUT]] = stream->values[i];
  const int status = sw_call(given, outputs, allocate, context, threads, stream);
  if (status) return status;
  /* An output whose shape the data decides is in the call's own memory. */
  for (int i = 0; i < {name}_CARRIED_COUNT; i++) {{
    const {name}_tensor *result = &outputs[sw_carried[i][SW_CARRY_OUTPUT]];
    if (sw_carried[i][SW_CARRY_AXIS] >= 0 || result->data == stream->memory[i].spare) continue;
    const int64_t bytes = sw_bytes(sw_carried[i], result->shape, 1);
    if (!sw_reserve(stream, &stream->memory[i].spare, &stream->memory[i].spare_bytes, bytes, 0))
      return {name}_STATUS_NO_MEMORY;
    if (bytes) memcpy(stream->memory[i].spare, result->data, (size_t)bytes);
  }}
  for (int i = 0; i < {name}_CARRIED_COUNT; i++) {{
    {name}_tensor *value = &stream->values[i], *result = &outputs[sw_carried[i][SW_CARRY_OUTPUT]];
    memcpy(value->shape, result->shape, sizeof value->shape);
    const int is_in_place = sw_carried[i][SW_CARRY_AXIS] >= 0 && result->data == value->data;
    result->data = NULL;
    if (is_in_place) continue;
    void *const data = value->data;
    const size_t bytes = stream->memory[i].bytes;
    value->data = stream->memory[i].spare;
    stream->memory[i].bytes = stream->memory[i].spare_bytes;
    stream->memory[i].spare = data;
    stream->memory[i].spare_bytes = bytes;
  }}
  return 0;
}}

/* Row-major copies of the carried values, each at the number in one `field` of its record. */
static int sw_copies(const {name}_stream *stream, {name}_tensor tensors[], int field,
                     {name}_allocate allocate, void *context) {{
  if (!stream || !stream->allocate || !tensors || !allocate) return {bad};
  for (int i = 0; i < {name}_CARRIED_COUNT; i++) {{
    const {name}_tensor *value = &stream->values[i];
    {name}_tensor *copy = &tensors[sw_carried[i][field]];
    const int64_t bytes = sw_bytes(sw_carried[i], value->shape, 1);
    *copy = *value;
    if (!sw_take(allocate, context, bytes, &copy->data)) return {name}_STATUS_NO_MEMORY;
    if (bytes > 0) sw_move(sw_carried[i], value->shape, value->data, copy->data, 0);
  }}
  return 0;
}}

int {name}_stream_state(
    const {name}_stream *stream, {name}_tensor state[], {name}_allocate allocate, void *context) {{
  return sw_copies(stream, state, SW_CARRY_INPUT, allocate, context);
}}

int {name}_call(const {name}_tensor inputs[], {name}_tensor outputs[], {name}_allocate allocate,
                void *context, int threads) {{
{plain_call}\
}}
"""

PLAIN_CALL = "  return sw_call(inputs, outputs, allocate, context, threads, NULL);\n"
# The kernels take an appended value only in its store.
CALL_AS_STREAM = """\
  {name}_stream stream;
  int status = {name}_stream_start(&stream, inputs, allocate, context);
  if (!status) status = {name}_stream_run(&stream, inputs, outputs, allocate, context, threads);
  return status ? status : sw_copies(&stream, outputs, SW_CARRY_OUTPUT, allocate, context);
"""


def table(summary: Summary) -> str:
    fields = "".join(f"  SW_CARRY_{field.name} = {field.value},\n" for field in Carry)
    rows = "".join(f"  {{{', '.join(map(str, row))}}},\n" for row in carry_table.records(summary))
    return (
        f"\nenum {{\n{fields}  SW_CARRY_WORDS = {carry_table.RECORD_WORDS}}};\n"
        f"static const sw_word sw_carried[][SW_CARRY_WORDS] = {{\n{rows}}};\n"
    )
