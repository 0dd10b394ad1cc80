"""LLVM ends the process at an intrinsic that it cannot select, so a child process goes first."""

import pickle
import subprocess
import sys

from ..errors import Error
from ..runtime import hosts
from ..runtime.system import import_path
from ..targets import Target

_CHILD = f"""
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from {hosts.__name__} import HOST
from {__package__} import machine
HOST.forgo_crash_reports()
machine.try_out(*pickle.load(sys.stdin.buffer))
"""
_proven: set[tuple[str, Target]] = set()


def require_selectable(text: str, intrinsics: set[str], target: Target) -> None:
    """`text` is LLVM IR that calls these intrinsics. Each is tried once for a target."""
    new = sorted(name for name in intrinsics if (name, target) not in _proven)
    if not new:
        return
    request = pickle.dumps(import_path()) + pickle.dumps((text, target))
    command = [sys.executable, "-P", "-c", _CHILD]
    done = subprocess.run(command, input=request, capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:400]
        raise Error(
            f"LLVM cannot compile {', '.join(new)} for target {target.name}. Check the name, the "
            f"operands' types, and that the target has the instruction. {said}".strip()
        )
    _proven.update((name, target) for name in new)
