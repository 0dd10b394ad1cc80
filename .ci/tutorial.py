"""Follows docs/tutorial.md in the working folder, with qemu as a Pi behind a loopback sshd."""

import os
import re
import subprocess
from pathlib import Path

import loopback

ROOT = Path(__file__).parent.parent
# What PyTorch's ResNet-18 makes of the photograph.
BEST_CLASS = 540


def follow(text, environment):
    """What the blocks print. A `console` block installs or copies, and is left out."""
    printed = ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "c":
            Path("main.c").write_text(code)
        elif command := {"sh": ["sh", "-exc"], "python": ["python", "-c"]}.get(language):
            own = {**environment, "STEPWELL": str(ROOT)}
            output = subprocess.check_output([*command, code], env=own, text=True)
            print(output, flush=True)
            printed += output
    return printed


page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
with loopback.device("rasp5") as pi:
    printed = follow(page[: page.index("## 8.")], pi.environment)
    assert pi.logins() == 3
assert re.findall(r"^class .*\n +(\d+) ", printed, re.MULTILINE) == [str(BEST_CLASS)] * 2
assert re.search(r"net.so on .*Pi 5.*\nstepwell +[\d.]+ ms", printed)

printed = follow(page[page.index("## 7.") :].replace(" --on pi", ""), os.environ)
assert re.findall(r"The best class is (\d+)", printed) == [str(BEST_CLASS)] * 2
