"""Build main.c with a model for a Cortex-M, and run it under qemu-system-arm."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import stepwell as sw

HERE = Path(__file__).parent
MACHINES = {"cortex-m4": "mps2-an386", "cortex-m55": "mps3-an547"}
HEADING = f"{'':24}{'flash':>10}{'RAM':>10}{'instructions':>14}"


@dataclass(frozen=True)
class Run:
    """The bytes are the whole program's, with its stack. The instructions are for one frame."""

    results: np.ndarray
    flash: int
    ram: int
    instructions: int

    def row(self, label):
        return f"{label:24}{self.flash:10,}{self.ram:10,}{self.instructions:14,}"


def run(path, frames, cpu, as_c=False):
    """Compile the model for the CPU, or else to C, which gcc then compiles for it."""
    model = sw.compile(path, target="c" if as_c else cpu, threads=1, specialize=False)
    _, *states = model.inputs
    sizes = [-(-np.empty(spec.shape, spec.dtype).nbytes // 4) * 4 for spec in states]
    with tempfile.TemporaryDirectory() as folder:

        def tool(*command):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{command[0]} failed:\n{done.stderr}"
            return done

        model.export(net := Path(folder, "net.c" if as_c else "net.o"))
        tool(
            *("arm-none-eabi-gcc", f"-mcpu={cpu}", "-mfloat-abi=hard", "-O2", "-I.", "-o", "elf"),
            *(f"-DSTATE_BYTES={','.join(map(str, sizes))}", f"-DSTATE_TOTAL={sum(sizes)}"),
            *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-nostartfiles"),
            *("-T", HERE / "board.ld", HERE / "board.c", HERE / "main.c", net, *["-lm"] * as_c),
        )
        code, data, zeros = map(int, tool("arm-none-eabi-size", "elf").stdout.split()[6:9])

        Path(folder, "input").write_bytes(frames.tobytes())
        board = "-machine", MACHINES[cpu], "-nodefaults", "-display", "none", "-semihosting"
        printed = tool("qemu-system-arm", *board, "-icount", "shift=0", "-kernel", "elf").stderr
        lines = (line.split() for line in printed.splitlines())
        counts = {words[0]: int(words[1]) for words in lines if len(words) == 2}
        output = model.outputs[0]
        results = np.fromfile(Path(folder, "output"), output.dtype).reshape(-1, *output.shape)
    instructions = 1e6 * counts["ticks"] / counts["ticks_in_a_million"] / len(frames)
    return Run(results, code + data, data + zeros + counts["stack"], round(instructions))
