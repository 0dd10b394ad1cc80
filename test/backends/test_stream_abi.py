"""Streams from C, for a library and for the C form."""

import numpy as np
import pytest
from carrying import TABLE, accumulator, rewinding, stores
from numpy.testing import assert_array_equal
from test_call_abi import FORMS, printed

import stepwell as sw

GROWING = r"""
static unsigned char lasting[1 << 19] __attribute__((aligned(64)));

static void print(net_tensor tensor, int rank) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; axis++) count *= tensor.shape[axis];
  for (int64_t i = 0; i < count; i++) printf("%d ", (int)((float *)tensor.data)[i]);
  puts("");
}

int main(void) {
  static float x[2 * 70 * 16];
  const int lengths[] = {3, 1, 70, 0, 1};
  net_tensor inputs[5] = {{NULL, {2, 0, 16}}, {NULL, {2, 0, 16}}, {x, {2, 1, 16}}, {NULL, {0}}};
  net_tensor outputs[net_OUTPUT_COUNT], state[net_INPUT_COUNT];
  heap kept = {lasting, sizeof lasting}, own = {memory, sizeof memory};
  net_stream stream;
  for (int i = 0; i < 2 * 70 * 16; i++) x[i] = (float)(i % 5 - 3);
  for (int axis = 1; axis < 3; axis++) {
    inputs[1].shape[axis] -= 1;
    if (net_stream_start(&stream, inputs, bump, &kept) != net_STATUS_FIRST_SHAPE + 1) return 1;
    inputs[1].shape[axis] += 1;
  }
  if (net_stream_run(&stream, inputs, outputs, bump, &own, 1) != 2) return 2;
  if (net_stream_start(&stream, inputs, bump, &kept)) return 3;
  for (int step = 0; step < 5; step++) {
    inputs[4] = (net_tensor){x, {2, lengths[step], 15}};
    if (net_stream_run(&stream, inputs, outputs, bump, &own, 1) < net_STATUS_FIRST_SHAPE) return 4;
    inputs[4].shape[2] = 16;
    /* Each try leaves the stream a little more memory. */
    const unsigned char *const end = lasting + sizeof lasting;
    for (size_t allowed = 0;; allowed += 2048) {
      if (allowed > (size_t)(end - kept.next)) return 5;
      kept.left = allowed;
      own = (heap){memset(memory, 0xFF, sizeof memory), sizeof memory};
      const int status = net_stream_run(&stream, inputs, outputs, bump, &own, 2);
      if (!status) break;
      if (status != net_STATUS_NO_MEMORY) return 6;
    }
    print(outputs[4], 3);
  }
  if (net_stream_state(&stream, state, bump, &own)) return 7;
  for (int i = 0; i < 4; i++) print(state[i], i < 3 ? 3 : 1);
  state[4] = inputs[4];
  if (net_call(state, outputs, bump, &own, 1)) return 8;
  for (int i = 0; i < 5; i++) print(outputs[i], i == 3 ? 1 : 3);
  net_release();
  return 0;
}
"""


def step(k, v, last, positives, x):
    k, v = np.concatenate([k, x], 1), np.concatenate([v, -x], 1)
    return k, v, x + last.sum(), np.append(positives, x[x > 0]), x @ k.swapaxes(1, 2) @ v


@pytest.mark.parametrize("target", FORMS)
def test_values_of_every_kind_are_carried_whatever_fails(tmp_path, target):
    cpu = "rasp4b" if target == "c" else target  # The sanitizers take long to build it.
    k, v, last = (sw.var(name, (2, n, 16)) for name, n in zip("kvl", "ppm", strict=True))
    positives, x = sw.var("positives", ("count",)), sw.var("x", (2, "n", 16))
    keys, values = sw.concatenate([k, x], 1), sw.concatenate([v, -x], 1)
    flat = sw.reshape(x, (-1,))
    outputs = {
        "next k": keys,
        "next v": values,
        "next l": x + sw.sum(last),
        "next positives": sw.concatenate([positives, sw.compress(flat > 0, flat)], 0),
        "y": x @ sw.transpose(keys, (0, 2, 1)) @ values,
    }
    model = sw.compile(outputs, carry={"next *": "*"}, target=target)
    assert [spec.name for spec in model.inputs] == ["k", "v", "l", "positives", "x"]
    assert len(stores(model)) == 2

    data, empty, expected = np.arange(2 * 70 * 16) % 5 - 3, np.zeros((2, 0, 16)), []
    state = [empty, empty, data[:32].reshape(2, 1, 16), np.zeros(0)]
    for length in 3, 1, 70, 0, 1:
        new = data[: 32 * length].reshape(2, length, 16)
        *state, y = step(*state, new)
        expected.append(y)
    expected += [*state, *step(*state, new)]
    for line, wanted in zip(printed(tmp_path, model, target, GROWING, cpu), expected, strict=True):
        assert_array_equal(np.array(line.split(), int), wanted.ravel())


FIXED = r"""
static unsigned char lasting[net_STREAM_BYTES] __attribute__((aligned(64)));

int main(void) {
  float zeros[6] = {0};
  int64_t index;
  net_tensor inputs[2] = {{&index, {0}}, {zeros, {2, 3}}}, outputs[2];
  heap kept = {lasting, sizeof lasting};
  net_stream stream;
  if (net_stream_start(&stream, inputs, bump, &kept)) return 1;
  for (int i = 0; i < 6; i++) {
    heap own = {memory, net_CALL_BYTES};
    index = i == 2 ? 9 : i % 4;
    if (!net_stream_run(&stream, inputs, outputs, bump, &own, 1))
      printf("%g\n", -((float *)outputs[0].data)[5]);
  }
  if (call(inputs, outputs, net_CALL_BYTES, 1)) return 1;
  printf("%g\n", ((float *)outputs[1].data)[5]);
  return 0;
}
"""


@pytest.mark.parametrize("target", FORMS)
def test_a_fixed_state_needs_what_its_macros_say(tmp_path, target):
    model = sw.compile(accumulator(), carry={"next": "state"}, target=target)
    sums = np.cumsum([0, *TABLE[[0, 1, 3, 0], 2]])
    assert [*map(float, printed(tmp_path, model, target, FIXED))] == [*sums, TABLE[1, 2]]


REWINDING = r"""
int main(void) {
  float past[] = {1, 2, 3, 4, 5, 6}, new[] = {7, 8};
  int32_t start, row, starts[] = {0, 2, 0, 1}, rows[] = {3, 0, 3, 0};
  net_tensor inputs[] = {{past, {1, 1, 3, 2}}, {new, {1, 1, 1, 2}}, {&start, {1}}, {&row, {1}}};
  net_tensor outputs[2], state[4];
  heap own = {memory, sizeof memory};
  net_stream stream;
  if (net_stream_start(&stream, inputs, bump, &own)) return 1;
  for (int i = 0; i < 4; i++) {
    start = starts[i], row = rows[i];
    if ((net_stream_run(&stream, inputs, outputs, bump, &own, 1) == 0) != (row == 0)) return 2;
    if (net_stream_state(&stream, state, bump, &own)) return 3;
    for (int j = 0; j < 6; j++) printf("%g", ((float *)state[0].data)[j]);
    puts("");
  }
  return 0;
}
"""


@pytest.mark.host_only
@pytest.mark.parametrize("target", FORMS)
def test_a_call_that_goes_back_and_fails_leaves_the_past(tmp_path, target):
    lines = printed(tmp_path, rewinding(target=target), target, REWINDING)
    assert lines == ["123456", "123478", "123478", "127800"]
