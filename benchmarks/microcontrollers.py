"""Flash, RAM and instructions on Cortex-M, beside the C form: `microcontrollers.py MODEL...`.

Each model has one input and one output, and fixed shapes. It is built into the firmware of
examples/cortex_m/, and qemu counts the instructions of one call.
"""

import sys
from pathlib import Path

import numpy as np

import stepwell as sw

sys.path.append(str(Path(__file__).parents[1] / "examples" / "cortex_m"))
import firmware


def main(paths):
    for path in paths:
        spec = sw.compile(path).inputs[0]
        frames = np.random.default_rng(0).uniform(-128, 128, (1, *spec.shape)).astype(spec.dtype)
        print(f"{path}\n{firmware.HEADING}")
        for cpu in firmware.MACHINES:
            ours, plain = (firmware.run(path, frames, cpu, as_c) for as_c in (False, True))
            ratio = ours.instructions / plain.instructions
            print(f"{ours.row(cpu)}   {ratio:.2f} of the C form's")
            print(plain.row("  the C form, gcc -O2"), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
