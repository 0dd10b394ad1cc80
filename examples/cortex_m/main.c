/* Runs a model on each frame that arrives. All its memory is static.
 *
 * The first input is the frame and the first output the result. Any others are the model's state,
 * in the same order, whose sizes STATE_BYTES lists and STATE_TOTAL adds up.
 */
#include "board.h"
#include "net.h"

static _Alignas(64) char workspace[net_WORKSPACE_BYTES];
static _Alignas(4) char frame[net_INPUT_0_BYTES], result[net_OUTPUT_0_BYTES];
/* Each call reads one copy of the state, and writes the other. */
static _Alignas(4) char states[2][STATE_TOTAL];
static const size_t state_bytes[] = {0, STATE_BYTES};

int main(void) {
  const void *inputs[net_INPUT_COUNT] = {frame};
  void *outputs[net_INPUT_COUNT] = {result};
  for (int old = 0; board_read(frame, sizeof frame); old = !old) {
    for (size_t i = 1, at = 0; i < net_INPUT_COUNT; at += state_bytes[i++]) {
      inputs[i] = states[old] + at;
      outputs[i] = states[!old] + at;
    }
    board_start_counting();
    int status = net_run(inputs, outputs, workspace, 1);
    board_stop_counting();
    if (status) return status;
    board_write(result, sizeof result);
  }
  return 0;
}
