"""Libraries that the driver maps by itself, with what a user's C functions bring into them."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stepwell as sw
from checking import skip_unless_runnable
from stepwell import targets
from stepwell.driver.emulating import load_or_emulate

pytestmark = pytest.mark.host_only
OTHER = "x86-64" if targets.host().architecture == "aarch64" else "aarch64"
COMPILERS = {"x86-64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu"}
COMPILERS["armv7"] = "arm-linux-gnueabihf"


def linked(target, folder, source):
    skip_unless_runnable(target)
    sw.compile(-sw.var("x", (3,)), target=target).export(folder / "net.o")
    (folder / "more.c").write_text(f"#include <stdio.h>\n#include <stdlib.h>\n{source}")
    command = f"{COMPILERS[target]}-gcc -shared -fPIC net.o more.c -o net.so -lm"
    subprocess.run(command.split(), cwd=folder, check=True)
    return folder / "net.so"


@pytest.mark.parametrize("target", [OTHER, "armv7"])
def test_constructors_tables_and_other_functions_of_the_c_library(target, tmp_path):
    source = """
        const char texts[] = "17", *digit = texts + 1;
        int (*parse)(const char *) = atoi;
        __attribute__((constructor)) static void check(void) {
          puts("this is no answer"), fflush(stdout);
          if (parse(digit) != EXPECTED) abort();
        }
    """
    model = load_or_emulate(linked(target, tmp_path, source.replace("EXPECTED", "7")))
    crashing = load_or_emulate(linked(target, tmp_path, source.replace("EXPECTED", "17")))
    assert_array_equal(model(x := np.float32([1, 2, 3])), -x)
    with pytest.raises(sw.Error, match="the model's code has crashed"):
        crashing(x)
    assert_array_equal(model(x), -x)


def test_a_thread_local_variable_is_refused(tmp_path):
    with pytest.raises(sw.Error, match=r"net\.so: .* thread-local"):
        load_or_emulate(linked(OTHER, tmp_path, "__thread int n; int *at(void) { return &n; }"))
