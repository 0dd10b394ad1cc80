/* What the example needs of a board. Under qemu, files stand in for a microphone and a light. */
#include <stddef.h>
#include <stdint.h>

/* Fills the frame from the file `input`. Gives 0 once that has ended. */
int board_read(void *frame, size_t bytes);
/* Appends to the file `output`. */
void board_write(const void *result, size_t bytes);
/* The instructions between each start and its stop are added up, and printed at the end. */
void board_start_counting(void);
void board_stop_counting(void);
