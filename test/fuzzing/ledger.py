"""A file with a line for each trial, which lets a long run be stopped, resumed and shared."""

import collections
import fcntl
import json


class Ledger:
    """Lines are only added. Of those for one seed, the last counts."""

    def __init__(self, path):
        self._file, self._position = path.open("a+b", buffering=0), 0
        self.latest, self.ever_failed = {}, set()

    def _catch_up(self):
        self._file.seek(self._position)
        whole, newline, _ = self._file.read().rpartition(b"\n")
        self._position += len(whole + newline)
        for entry in map(json.loads, whole.splitlines()):
            self.latest[entry["seed"]] = entry
            if entry["outcome"] != "passed":
                self.ever_failed.add(entry["seed"])

    def untried(self, seeds):
        """Those with no line. Each is locked while the caller has it, so that others pass it by."""
        for seed in (seed for seed in seeds if seed not in self.latest):
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, seed)
            except OSError:
                continue
            self._catch_up()
            if seed not in self.latest:
                yield seed
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, seed)

    def add(self, **entry):
        self._file.write(f"{json.dumps(entry)}\n".encode())

    def close(self):
        self._file.close()

    def summary(self):
        self._catch_up()
        entries = self.latest.values()
        failing = sorted(entry["seed"] for entry in entries if entry["outcome"] != "passed")
        seconds = sum(entry["seconds"] for entry in entries)

        def counted(names):
            counts = collections.Counter(names).most_common()
            return ", ".join(f"{name} {count}" for name, count in counts)

        lines = [
            f"{len(entries)} seeds: {counted(entry['outcome'] for entry in entries)}",
            f"Failing: {failing}",
            f"Failed once, and pass now: {sorted(self.ever_failed - {*failing})}",
            f"CPU seconds: {seconds:.0f}",
            *(f"By {key}: {counted(e[key] for e in entries)}" for key in ("target", "commit")),
            f"Reached: {counted(name for entry in entries for name in entry['reached'])}",
        ]
        return "\n".join(lines)
