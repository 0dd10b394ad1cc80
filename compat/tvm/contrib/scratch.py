"""`tvm.contrib.utils`: a temporary folder, where scripts put their libraries."""

import shutil
import tempfile
import weakref
from pathlib import Path

from ..names import lacking

__getattr__ = lacking(__name__)


class TempDirectory:
    """Removed when it is no longer referenced."""

    def __init__(self) -> None:
        self.temp_dir = tempfile.mkdtemp()
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir()]


tempdir = TempDirectory
