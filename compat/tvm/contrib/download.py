"""`tvm.contrib.download`, with which tutorials fetch their models and pictures."""

import os
from pathlib import Path
from urllib.request import urlretrieve

from ....errors import Error
from ....runtime.files import staged
from ..names import lacking

__getattr__ = lacking(__name__)


def download(url: str, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """A file that is there already is kept, unless `overwrite`."""
    if overwrite or not Path(path).is_file():
        with staged(Path(path)) as (draft,):
            try:
                urlretrieve(url, draft)
            except (OSError, ValueError) as error:
                raise Error(f"{url} cannot be fetched: {error}") from None


def download_testdata(
    url: str, relpath: str, module: str | list[str] | None = None, overwrite: bool = False
) -> str:
    """Into TVM's own folder for them, so that what it fetched is found again. Gives the path."""
    root = Path(os.environ.get("TEST_DATA_ROOT_PATH") or Path.home() / ".tvm_test_data")
    path = root.joinpath(*([module] if isinstance(module, str) else module or ()), relpath)
    path.parent.mkdir(parents=True, exist_ok=True)
    download(url, path, overwrite)
    return str(path)
