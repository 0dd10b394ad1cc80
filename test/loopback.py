"""An sshd on the loopback that plays a device, with keys and configuration of its own.

    with loopback.device("rasp5") as pi:
        subprocess.run(["stepwell", "run", "net.onnx", "--on", "pi"], env=pi.environment)

`ssh` on that environment's PATH reads only this configuration, and refuses every other host.
"""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from checking import skip_unless_runnable


@dataclass(frozen=True)
class Board:
    """What qemu plays. `kernel` is what `uname -m` says, and `part` is the core's number."""

    architecture: str
    qemu_cpu: str
    kernel: str
    part: int
    model: str


BOARDS = {
    "rasp3": Board("aarch64", "cortex-a53", "aarch64", 0xD03, "Raspberry Pi 3 Model B"),
    "rasp4b64": Board("aarch64", "cortex-a72", "aarch64", 0xD08, "Raspberry Pi 4 Model B"),
    "rasp4b": Board("arm", "max", "aarch64", 0xD08, "Raspberry Pi 4 Model B"),
    "rasp5": Board("aarch64", "cortex-a76", "aarch64", 0xD0B, "Raspberry Pi 5 Model B"),
}
_ELF_HEADERS = {
    "aarch64": b"\x7fELF\2\1\1".ljust(16, b"\0") + b"\3\0\xb7\0",
    "arm": b"\x7fELF\1\1\1".ljust(16, b"\0") + b"\3\0\x28\0",
}
# All that a device may be asked for.
_TOOLS = "sh", "uname", "head", "chmod", "rm", "env"


@dataclass(frozen=True)
class Device:
    """`tools` is the whole of the device's PATH, and `temporary` its first folder for files."""

    environment: dict[str, str]
    folder: Path

    @property
    def tools(self):
        return self.folder / "tools"

    @property
    def temporary(self):
        return self.folder / "it's $a folder"

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def processes(self):
        """Those that logins have started, and that still run."""
        found = []
        for number in map(int, (self.folder / "shells").read_text().split()):
            with suppress(OSError):
                if Path(f"/proc/{number}/cmdline").read_bytes():
                    found.append(number)
        return found

    def tool(self, name, lines):
        """Put a script in the place of one of the device's tools."""
        (self.tools / name).unlink(missing_ok=True)
        _script(self.tools / name, lines)


@contextmanager
def device(board=None):
    """The host `pi`: one of `BOARDS` by its target's name, or else this machine as it is."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (sshd and shutil.which("ssh")):
        pytest.skip("needs openssh-server and openssh-client")
    if os.geteuid() == 0 and not Path("/run/sshd").is_dir():
        pytest.skip("as root, sshd needs `mkdir -m 755 /run/sshd`")
    skip_unless_runnable("c")
    with tempfile.TemporaryDirectory(prefix="stepwell-sshd-") as name:
        folder = Path(name)
        pi = Device({**os.environ, "PATH": f"{folder}/client:{os.environ['PATH']}"}, folder)
        _furnish(pi)
        if board is not None:
            _play(pi, board)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        _configure(folder, port)
        command = [sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as server:
            try:
                while "Server listening" not in (said := (folder / "log").read_text()):
                    assert server.poll() is None, f"sshd did not start: {said}"
                    time.sleep(0.01)
                yield pi
            finally:
                server.terminate()


def _script(path, lines):
    path.write_text(f"#!/bin/sh\n{lines}\n")
    path.chmod(0o755)


def _furnish(pi):
    """Its login prints a greeting, and offers no tools but the basic ones."""
    folder = pi.folder
    for each in pi.tools, pi.temporary, folder / "client":
        each.mkdir()
    for name in "log", "shells":
        (folder / name).touch()
    for name in _TOOLS:
        (pi.tools / name).symlink_to(shutil.which(name))
    ssh = f'exec {shlex.quote(shutil.which("ssh"))} -F {folder}/ssh_config "$@"'
    _script(folder / "client/ssh", ssh)
    _script(
        folder / "login",
        f"echo $$ >>{folder}/shells\necho 'Welcome!'\necho 'You have mail.' >&2\n"
        f"export PATH={pi.tools} XDG_RUNTIME_DIR= TMPDIR={shlex.quote(str(pi.temporary))}\n"
        'eval "$SSH_ORIGINAL_COMMAND"',
    )


def _play(pi, name):
    """The tools tell of the board, and `env` starts programs under qemu."""
    board, root = BOARDS[name], pi.folder / "root"
    skip_unless_runnable(name)
    qemu = shutil.which(f"qemu-{board.architecture}") or pytest.skip("needs qemu-user")
    (root / "proc/device-tree").mkdir(parents=True)
    (root / "proc/device-tree/model").write_text(f"{board.model}\0")
    core = f"processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {board.part:#x}\n\n"
    (root / "proc/cpuinfo").write_text(f"{core}Model\t\t: {board.model}\n")
    (root / "sh").write_bytes(_ELF_HEADERS[board.architecture])
    head = shutil.which("head")
    pi.tool("uname", f"echo Linux {board.kernel}")
    pi.tool("head", f'[ "$3" = /bin/sh ] && exec {head} "$1" "$2" {root}/sh\nexec {head} "$@"')
    pi.tool("env", f'exec {qemu} -cpu {board.qemu_cpu} -L {root} "$2"')


def _configure(folder, port):
    for key in "host_key", "client_key":
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"pi {(folder / 'host_key.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/client_key.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        UsePAM no
        PermitUserRC no
        SetEnv HOME={folder}
        ForceCommand exec {folder}/login
    """)
    (folder / "ssh_config").write_text(f"""
        Host pi
            HostName 127.0.0.1
            Port {port}
            HostKeyAlias pi
            ProxyCommand none
        Host *
            ProxyCommand false
            IdentityFile {folder}/client_key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {folder}/known_hosts
            GlobalKnownHostsFile /dev/null
            StrictHostKeyChecking yes
            BatchMode yes
            KexAlgorithms curve25519-sha256
    """)
