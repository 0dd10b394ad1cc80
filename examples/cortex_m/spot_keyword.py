"""Spot "Hey Jarvis" in speech, on an emulated Cortex-M4 and Cortex-M55.

    apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm flite
    pip install pymicro-wakeword
    flite -voice slt -t "What is the time? Hey Jarvis, turn on the light." -o speech.wav
    python examples/cortex_m/spot_keyword.py speech.wav

The model is Kevin Ahrendt's, from microWakeWord: int8, with state. That project's package holds it,
and the code that turns sound into its features, which runs on this machine. The firmware is main.c.
Stepwell's C form is built for the same boards, to compare their sizes and instructions.
"""

import sys
from importlib.resources import files

import firmware
import numpy as np
import soundfile
import soxr
from pymicro_wakeword import MicroWakeWordFeatures

MODEL = files("pymicro_wakeword") / "models" / "hey_jarvis.tflite"
# From the model's files: its input's grid, and the mean score of 5 frames that counts as a find.
SCALE, ZERO_POINT, WINDOW, CUTOFF = 26 / 255, -128, 5, 0.97
RATE, FRAME_SECONDS = 16_000, 0.03


def frames_of(path):
    """Each frame is three spectra of 40 bands, 10 ms apart."""
    sound, rate = soundfile.read(path, dtype="int16", always_2d=True)
    samples = np.pad(soxr.resample(sound[:, 0], rate, RATE), RATE // 2)
    spectra = np.concatenate([*MicroWakeWordFeatures().process_streaming(samples.tobytes())], 1)[0]
    codes = np.rint(spectra / SCALE + ZERO_POINT).clip(-128, 127).astype(np.int8)
    return codes[: len(codes) // 3 * 3].reshape(-1, 3, 40)


def verdict(results):
    scores = np.convolve(results.ravel() / 256, np.full(WINDOW, 1 / WINDOW))
    if scores.max() <= CUTOFF:
        return "not heard"
    return f"heard at {np.argmax(scores > CUTOFF) * FRAME_SECONDS - 0.5:.1f} s"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    frames = frames_of(sys.argv[1])
    print(firmware.HEADING)
    for cpu in firmware.MACHINES:
        for label, as_c in (cpu, False), ("  the C form, gcc -O2", True):
            run = firmware.run(MODEL, frames, cpu, as_c)
            print(f"{run.row(label)}   {verdict(run.results)}")
