"""Starting a program on another machine, which needs only `sshd`, `sh` and a few basic tools."""

import secrets
import shlex
import shutil
from typing import Literal

from ...errors import Error, require
from ...runtime.elf import HEADER_BYTES, machine_of
from .channel import Channel, Lost, printable

Architecture = Literal["x86_64", "aarch64", "arm"]

# As long as sshd waits for a password by default.
LOGIN_SECONDS = 120.0
# These suit only a person's session. A shared connection is used but not begun, or the user's other
# sessions would end with ours. The last lets `ssh` end by itself, if we are killed while the
# network is down.
_OPTIONS = (
    *("RequestTTY=no", "RemoteCommand=none", "ClearAllForwardings=yes", "PermitLocalCommand=no"),
    *("ForwardAgent=no", "ForwardX11=no", "ControlMaster=no", "ServerAliveInterval=15"),
)

# The login shell may be of any kind, so it only starts `sh`, which reads this. The braces make it
# read all before it runs any. Nothing of the user's is in it: TOKEN is random hex digits.
#
# The program's file loses its name while it is still empty, so no failure can leave it behind.
# An empty file runs as a script, which shows whether its folder is mounted noexec.
_SCRIPT = r"""{
printf TOKEN; uname -sm; printf TOKEN; head -c HEADER_BYTES /bin/sh; printf TOKEN
read -r size || exit
trap '' HUP PIPE
umask 077
for folder in "$XDG_RUNTIME_DIR" "$TMPDIR" /tmp /dev/shm /var/tmp "$HOME"; do
  file=$folder/.stepwell-TOKEN
  [ -n "$folder" ] && (set -C; : >"$file") 2>/dev/null || continue
  if chmod 700 "$file" && "$file" </dev/null 2>/dev/null; then
    exec 3>"$file" 4<"$file"
    rm -f "$file"
    printf TOKEN
    head -c "$size" >&3 || exit
    exec 3>&-
    printf TOKEN
    read -r whole || exit
    printf TOKEN
    exec env -i /proc/self/fd/4
  fi
  rm -f "$file"
done
echo 'no folder there lets a program be written and run. Set TMPDIR there to one that does.' >&2
exit 1
}
"""


class Login:
    """A shell on the host, which waits for the program that is to take its place."""

    def __init__(self, host: str) -> None:
        ssh = shutil.which("ssh")
        if ssh is None:
            raise Error(
                f"reaching {host} needs `ssh`. Install it: `apt install openssh-client`, or on "
                'Windows the optional feature "OpenSSH Client".'
            )
        token = secrets.token_hex(16)
        self._host, self._marker = host, token.encode()
        command = [ssh, *(f"-o{option}" for option in _OPTIONS), "--", host, "exec sh"]
        self.channel = Channel(command, f"cannot log in to {host}")
        self._script = _SCRIPT.replace("TOKEN", token).replace("HEADER_BYTES", str(HEADER_BYTES))

    def architecture(self) -> Architecture:
        """That of the system's programs, which may be 32-bit on a 64-bit kernel."""
        try:
            self.channel.send(self._script.encode())
            self.channel.skip_to(self._marker, LOGIN_SECONDS)  # A login shell may print a greeting.
        except Lost as error:  # Under `LogLevel QUIET`, ssh gives no reason.
            check = shlex.join(["ssh", "-v", self._host, "true"])
            raise Lost(f"{error}\nCheck the login with `{check}`.") from None
        self.channel.failure = f"cannot run a program on {self._host}"
        system, _, machine = printable(self.channel.skip_to(self._marker)).partition(" ")
        programs = machine_of(self.channel.skip_to(self._marker))
        if system in ("Linux", "") and not (system and programs):
            raise Error(f"{self.channel.failure}: it needs `uname`, and `head -c` to read /bin/sh")
        if system == "Linux" and not machine.startswith(("armv4", "armv5", "armv6")):
            match programs:
                case ("x86_64" | "aarch64", 64) | ("arm", 32):
                    return programs[0]
        bits = f", with {programs[1]}-bit programs" if programs else ""
        raise Error(
            f"{self._host} is {system} on {machine}"
            f"{bits}. A device must be Linux on x86-64, AArch64 or ARMv7. For another, export "
            'with target "c", and build the C file for it.'
        )

    def run(self, program: bytes) -> None:
        """The shell reads ahead, so nothing is sent until it has said that it is ready."""
        # The last line says that the program is whole: `head` takes an early end for a success.
        for data in f"{len(program)}\n".encode(), program, b"\n":
            self.channel.send(data)
            self.channel.skip_to(self._marker)


def checked_host(host: object) -> str:
    is_text = isinstance(host, str) and host.isprintable()
    require(
        is_text and host and not str(host).startswith("-"),
        f"{host!r} is not a host. Name a device as you would to ssh, such as pi@raspberrypi.local.",
    )
    return str(host)
