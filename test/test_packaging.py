"""What is shipped, and what importing it costs."""

import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import stepwell as sw
from stepwell.frontends import builder

ROOT = Path(__file__).parent.parent
NOT_SHIPPED = {"benchmarks", "build", "docs", "examples", "test"}


def test_the_list_of_packages_is_the_tree():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = [path for path in ROOT.iterdir() if path.name[0] != "." and path.name not in NOT_SHIPPED]
    files = [
        file for top in tops if not (top / "pyvenv.cfg").exists() for file in top.rglob("*.py")
    ]
    found = {".".join(("stepwell", *file.parent.relative_to(ROOT).parts)) for file in files}
    assert set(listed) == {"stepwell", *found}


def test_no_name_at_the_root_hides_another():
    modules = {path.stem for path in ROOT.glob("*.py")}
    modules |= {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert not modules & sys.stdlib_module_names
    for name in modules & set(sw.__all__):  # Importing such a module would replace the name.
        assert getattr(sw, name) is import_module(f"stepwell.{name}")


def test_the_public_names_exist_and_include_the_builders():
    assert set(builder.__all__) <= set(sw.__all__) <= set(dir(sw))
    assert all(getattr(sw, name) for name in sw.__all__)
    assert not hasattr(sw, "no_such_name")


def test_importing_loads_nothing_heavy(tmp_path):
    script = "import sys, stepwell; assert not {'numpy', 'xdsl', 'llvmlite'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_finding_a_submodule_or_a_special_name_loads_no_compiler(tmp_path):
    script = (
        "import sys, stepwell; from stepwell import limits, runtime;"
        "assert not hasattr(stepwell, '__wrapped__') and 'xdsl' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_our_names_do_not_clash_with_xdsls():
    from xdsl.universe import XDSL_UNIVERSE

    from stepwell.tools.universe import UNIVERSE

    assert {"graph", "te", "loop", "scalar", "plan"} <= set(UNIVERSE.all_dialects)
    assert not set(UNIVERSE.all_passes) & set(XDSL_UNIVERSE.all_passes)
