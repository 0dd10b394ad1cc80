"""lit runs the RUN lines of every .mlir file under test/."""

import os
import sys
from pathlib import Path

import lit.formats

HERE = Path(__file__).parent
config = globals()["config"]
config.name = "stepwell"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["samples", "Inputs"]
config.test_source_root = str(HERE)
config.test_exec_root = str(HERE.parent / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.substitutions.append(("FileCheck", "filecheck"))
config.substitutions.append(("%python", sys.executable))
