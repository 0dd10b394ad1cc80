"""An object for macOS, run here: LLVM links it into this process, against stand-ins for Darwin."""

import ctypes
import signal

import numpy as np
import pytest
from exported import EXPECTED, X, network
from llvmlite import binding
from this_system import needs_linux

from stepwell import targets
from stepwell.runtime.formats import read_object
from stepwell.runtime.system import allocate, function_address

pytestmark = needs_linux("the functions that the stand-ins call")
_INT, _POINTER, _SIZE = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
# From Apple's <sys/signal.h> and <time.h>.
DARWIN_FAULTS = {"SIGILL": 4, "SIGTRAP": 5, "SIGFPE": 8, "SIGBUS": 10, "SIGSEGV": 11, "SIGSYS": 12}
DARWIN_SIG_SETMASK, CLOCK_UPTIME_RAW, CLOCK_UPTIME_RAW_APPROX = 3, 8, 9


class Darwin:
    """It notes what the code asks for in Darwin's numbers, and asks Linux in Linux's."""

    def __init__(self, path, answer):
        self.clocks, self.ways, self.unblocked, self.names = set(), set(), set(), []
        libc = ctypes.CDLL(None)

        @ctypes.CFUNCTYPE(_INT, _INT, _POINTER)
        def clock_gettime(clock, time):
            self.clocks.add(clock)
            return libc.clock_gettime(1, _POINTER(time))

        @ctypes.CFUNCTYPE(_INT, _INT, _POINTER, _POINTER)
        def pthread_sigmask(way, new, old):
            self.ways.add(way)
            return libc.pthread_sigmask(int(signal.SIG_SETMASK), _POINTER(new), _POINTER(old))

        @ctypes.CFUNCTYPE(_INT, _POINTER, _INT)
        def sigdelset(signals, number):
            self.unblocked.add(number)
            return 0

        @ctypes.CFUNCTYPE(_INT, ctypes.c_char_p, ctypes.POINTER(_INT), _POINTER, _POINTER, _SIZE)
        def sysctlbyname(name, value, *_):
            self.names.append(name.decode())
            if answer is None:
                return -1
            value[0] = answer
            return 0

        # It gives two floats in one register on x86, and in two on ARM, as a complex float does.
        self._own = {"clock_gettime": clock_gettime, "pthread_sigmask": pthread_sigmask}
        self._own |= {"sigdelset": sigdelset, "sysctlbyname": sysctlbyname}
        code = path.read_bytes()
        library = binding.JITLibraryBuilder().add_object_img(code)
        for name in read_object(code).undefined_symbols():
            library.import_symbol(f"_{name}", self._address(name))
        for name in "run", "release", "workspace_size":
            library.export_symbol(f"_net_{name}")
        self._engine = binding.create_lljit_compiler(use_jit_link=True)
        self._linked = library.link(self._engine, "net")

    def _address(self, name):
        if name in self._own:
            return ctypes.cast(self._own[name], _POINTER).value
        return function_address(name.removeprefix("__"))

    def run(self, threads):
        size = ctypes.CFUNCTYPE(_SIZE, _INT)(self._linked["_net_workspace_size"])(threads)
        run = ctypes.CFUNCTYPE(_INT, _POINTER, _POINTER, _POINTER, _INT)(self._linked["_net_run"])
        y, workspace = np.zeros(96, np.float32), allocate(size)
        inputs, outputs = (ctypes.byref(_POINTER(array.ctypes.data)) for array in (X, y))
        status = run(inputs, outputs, workspace.ctypes.data, threads)
        ctypes.CFUNCTYPE(None)(self._linked["_net_release"])()
        return status, y


def test_it_runs_on_threads_and_speaks_in_darwins_numbers(tmp_path):
    network("host").export(tmp_path / "net.o", system="macos")
    darwin = Darwin(tmp_path / "net.o", 1)
    status, y = darwin.run(3)
    assert status == 0
    np.testing.assert_allclose(y, EXPECTED, rtol=2e-5)
    assert CLOCK_UPTIME_RAW_APPROX in darwin.clocks <= {CLOCK_UPTIME_RAW, CLOCK_UPTIME_RAW_APPROX}
    assert (darwin.ways, darwin.unblocked) == ({DARWIN_SIG_SETMASK}, {*DARWIN_FAULTS.values()})


@pytest.mark.parametrize("answer", [0, None])
def test_a_feature_that_the_system_denies_or_does_not_know_gives_a_status(tmp_path, answer):
    newest = {"x86_64": "x86-64-v4", "aarch64": "neoverse-v1"}[targets.host().architecture]
    network(newest).export(tmp_path / "net.o", system="macos")
    darwin = Darwin(tmp_path / "net.o", answer)
    assert darwin.run(1)[0] == 1
    # An x86 without AVX-512 is found out sooner, by `cpuid`.
    is_asked = newest == "neoverse-v1" or targets.runs_on_host(targets.lookup(newest))
    assert {*darwin.names} <= {"hw.optional.avx512f", "hw.optional.arm.FEAT_BF16"}
    assert bool(darwin.names) == is_asked
