"""`tvm.contrib.utils`: a temporary folder, where scripts put their libraries."""

from ....runtime.files import TemporaryFolder
from ..names import lacking

__getattr__ = lacking(__name__)


class TempDirectory(TemporaryFolder):
    """Removed when it is no longer referenced."""

    def __init__(self) -> None:
        super().__init__()
        self.temp_dir = str(self.path)

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir()]


tempdir = TempDirectory
