"""Another machine, on which a driver runs for as long as this process does."""

from ...backends.driver import Request, reported_words
from ...errors import Error, require
from ...targets import Target
from ...targets.identify import identify, nearest
from . import ssh
from .channel import Channel, Lost, printable
from .layout import words
from .session import Session, number, program


class Device(Session):
    """`target`, `cores` and the CPU's name are known once `find` has given it."""

    target: Target
    cores: int

    def __init__(self, host: str) -> None:
        super().__init__()
        self.host, self._name = host, ""

    def _start(self, imports: tuple[str, ...]) -> Channel:
        login = ssh.Login(self.host)
        try:
            self._architecture = login.architecture()
            is_same = not self._name or self._architecture == self.target.architecture
            require(is_same, f"{self.host} is no longer the machine that it was")
            login.run(program(self._architecture, imports))
        except BaseException:
            login.channel.close()
            raise
        login.channel.failure = f"lost the connection to {self.host}"
        return login.channel

    def cpu_name(self) -> str:
        return self._name

    def _survey(self) -> None:
        cores, *values = map(number, self.ask(Request.DESCRIBE))
        reported = dict(zip(reported_words(self._architecture), values, strict=True))
        try:
            self.target, name = identify(self._architecture, reported, self._read)
        except Lost:
            raise
        except Error as error:
            self.close()
            raise Error(f'{self.host}: {error}. Export with target "c" for it.') from None
        self.cores, self._name = cores, printable(name.encode()) or self._architecture

    def _read(self, path: str) -> str:
        pieces = self.ask(Request.FETCH, words(len(path)), path.encode())
        return b"".join(pieces).decode(errors="replace")

    def require_runs(self, name: str, architecture: str, features: frozenset[str]) -> None:
        """Refuse code for the target of this name, unless it runs here."""
        own = self.target
        lacking = ", ".join(sorted(features - own.features))
        reason = f"its CPU lacks {lacking}"
        if architecture != own.architecture:
            reason = f"that is {architecture}, and its system is {own.architecture}"
        require(
            architecture == own.architecture and not lacking,
            f"{self.host} cannot run code for target {name}: {reason}. "
            f"Compile the model for {nearest(own.architecture, own.features, own.cpu).name}.",
        )


_devices: dict[str, Device] = {}


def find(host: str) -> Device:
    """It logs in the first time, so that a password is asked for once."""
    device = _devices.setdefault(ssh.checked_host(host), Device(host))
    with device.lock:
        if not device.cpu_name():
            device._survey()
    return device
