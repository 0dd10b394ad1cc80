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
    command = f"{COMPILERS[target]}-gcc -O2 -shared -fPIC net.o more.c -o net.so -lm"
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


@pytest.mark.parametrize("target", [OTHER, "armv7"])
def test_thread_local_variables_errno_and_libm(target, tmp_path):
    source = """
        #include <errno.h>
        #include <math.h>
        #include <pthread.h>
        __thread int count = FIRST;
        static __thread _Alignas(128) volatile double sums[300];
        static __thread const char *volatile text = "42";
        static volatile double half = 0.5;

        static void *use(void *unused) {
          double early = half * 3; /* It stays in a register while `count` is first looked up. */
          __asm__ volatile("" ::: "memory");
          if (count++ != FIRST || sums[299] || (size_t)sums % 128 || atoi(text) != 42) abort();
          if ((sums[299] = early) != 1.5 || fabs(tgamma(half) - sqrt(M_PI)) > 1e-12) abort();
          errno = 0;
          if (!isnan(log(-half)) || errno != EDOM) abort();
          return NULL;
        }

        __attribute__((constructor)) static void check(void) {
          pthread_t other;
          use(NULL);
          if (pthread_create(&other, NULL, use, NULL) || pthread_join(other, NULL)) abort();
          if (count != FIRST + 1) abort();
        }
    """
    paths = (linked(target, tmp_path, source.replace("FIRST", first)) for first in "37")
    models, x = list(map(load_or_emulate, paths)), np.float32([1, 2, 3])
    while models:
        for model in models:
            assert_array_equal(model(x), -x)
        models.pop()


def test_an_unusual_relocation_is_refused(tmp_path):
    source = '__thread int n __attribute__((tls_model("initial-exec"))); int *at() { return &n; }'
    with pytest.raises(sw.Error, match=r"net\.so: .* `tls_model` attribute"):
        load_or_emulate(linked(OTHER, tmp_path, source))
