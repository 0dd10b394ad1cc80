"""Windows' own rules for files, consoles and code. It is collected only there."""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import stepwell as sw
from onnx_models import parse
from stepwell.backends import jit
from stepwell.driver.cache import store
from stepwell.runtime import system
from stepwell.runtime.files import staged
from stepwell.runtime.hosts import HOST, windows, windows_rights

pytestmark = pytest.mark.host_only


def grant(path, entries):
    """Give a file this list, in the system's notation, beside full rights for this user."""
    advapi32, descriptor = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
    text = f"D:P(A;;FA;;;{windows_rights._user()}){entries}"
    parse_text = advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse_text(text, 1, ctypes.byref(descriptor), None)
    assert advapi32.SetFileSecurityW(str(path), 4, descriptor)


def write(path, text):
    with staged(path) as (draft,):
        draft.write_text(text)


# SY is the system, and WD everyone. FA is all rights, FR to read, and FW to write.
@pytest.mark.parametrize(
    ("entries", "is_private"),
    [("", True), ("(A;;FA;;;SY)(A;;FR;;;WD)", True), ("(A;;FW;;;WD)", False)],
)
def test_a_folder_is_private_unless_others_may_write(entries, is_private, tmp_path):
    grant(tmp_path, entries)
    assert HOST.is_private(tmp_path, tmp_path.stat()) == is_private


def test_the_default_cache_is_among_the_users_local_files(monkeypatch):
    monkeypatch.delenv("STEPWELL_CACHE_DIR")
    assert store.folder() == Path(os.environ["LOCALAPPDATA"], "stepwell", "Cache")


def test_a_cache_that_others_may_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    store.write("key", [1])
    assert store.read("key", lambda record, file: record) == [1]
    grant(tmp_path, "(A;;FA;;;WD)")
    with pytest.warns(UserWarning, match="icacls"):
        assert store.read("key", lambda record, file: record) is None


def test_an_entry_that_is_being_read_costs_the_others_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    store.write_kernels({"first": 1})
    with (tmp_path / f"first{store.KERNEL}").open("rb"):
        store.write_kernels({"first": 1, "second": 2})
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["first", "second"]


def test_a_replaced_file_keeps_its_rights(tmp_path):
    write(path := tmp_path / "out", "old")
    grant(path, "(A;;FA;;;WD)")
    write(path, "new")
    assert not HOST.is_private(path, path.stat())


def test_a_file_that_stays_open_is_kept_and_one_that_closes_is_replaced(tmp_path, monkeypatch):
    write(path := tmp_path / "out", "old")
    with path.open() as reader:
        monkeypatch.setattr(windows.time, "sleep", lambda seconds: None)
        with pytest.raises(sw.Error, match="a program has it open"):
            write(path, "new")
        assert path.read_text() == "old"
        monkeypatch.setattr(windows.time, "sleep", lambda seconds: reader.close())
        write(path, "new")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"out": "new"}


def test_ctrl_break_while_writing_leaves_nothing(tmp_path):
    program = (
        "import pathlib, signal; from stepwell.runtime.files import staged\n"
        "with staged(pathlib.Path('out')) as (draft,):\n"
        "    draft.touch(); print('begun', flush=True); signal.raise_signal(signal.SIGBREAK)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"begun", b"")
    assert done.returncode and not [*tmp_path.iterdir()]


def test_the_null_device_takes_an_output():
    write(Path(os.devnull), "text")
    assert Path(os.devnull).read_text() == ""


def test_a_copy_that_a_killed_process_left_goes_with_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / f"stepwell-library-{'0' * 32}.dll").touch()
    (tmp_path / "stepwell-library-mine.dll").touch()
    with HOST.private_file(b"one") as outer:
        with HOST.private_file(b"two"):
            pass
        assert Path(outer.path).read_bytes() == b"one"
    assert [path.name for path in tmp_path.iterdir()] == ["stepwell-library-mine.dll"]


def test_a_side_file_on_another_drive_is_not_even_resolved(tmp_path, monkeypatch):
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }", w=np.ones(4, np.float32))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], r"Q:\w.bin")
    model.graph.initializer[0].ClearField("raw_data")
    (path := tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    resolved, realpath = [], os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda p, **_: resolved.append(str(p)) or realpath(p))
    with pytest.raises(sw.Error, match="outside the model's folder"):
        sw.compile(path)
    assert not [each for each in resolved if each.startswith("Q:")]


def test_threads_follow_a_narrowed_affinity():
    program = (
        "import ctypes; from stepwell.runtime import default_threads;"
        "ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.c_size_t(1));"
        "print(default_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"1"


def test_linked_code_reaches_its_constants_variables_imports_and_a_large_frame():
    from llvmlite import binding

    text = """
    @calls = internal global i64 0
    @table = internal constant [2 x ptr] [ptr @halve, ptr @cbrt]
    declare double @cbrt(double)
    define internal double @halve(double %x) {
      %y = fmul double %x, 0.5
      ret double %y
    }
    define double @a_long_name(i64 %which, double %x) {
      %frame = alloca [40000 x double]
      store volatile double %x, ptr %frame
      %kept = load volatile double, ptr %frame
      %before = atomicrmw add ptr @calls, i64 1 monotonic
      %slot = getelementptr ptr, ptr @table, i64 %which
      %function = load ptr, ptr %slot
      %y = call double %function(double %kept)
      %count = sitofp i64 %before to double
      %sum = fadd double %y, %count
      ret double %sum
    }"""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(codemodel="small")
    imports = {name: system.function_address(name) for name in ("cbrt", "__chkstk")}
    linked = jit.Function(machine.emit_object(binding.parse_assembly(text)), "a_long_name", imports)
    function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)(linked.address)
    assert [function(0, 8), function(1, 8), function(0, 1)] == pytest.approx([4, 2 + 1, 0.5 + 2])
