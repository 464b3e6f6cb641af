"""Compiles the kernel. All other settings are in pyproject.toml."""

import os
import sysconfig
from glob import glob

from setuptools import Extension, find_namespace_packages, setup

# With the stable ABI, one wheel serves Python 3.11 and every later one. A free-threaded Python needs its own.
is_stable = not sysconfig.get_config_var("Py_GIL_DISABLED")

kernel = Extension(
    "shardfmt.kernel.native",
    sorted(glob("shardfmt/kernel/*.c")),
    depends=sorted(glob("shardfmt/kernel/*.h")),
    extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if is_stable else [],
    py_limited_api=is_stable,
    optional=os.environ.get("SHARDFMT_KERNEL") != "c",  # Without it, the NumPy twin serves.
)
packages = find_namespace_packages(include=["shardfmt*", "adapters*"], exclude=["*.__pycache__", "*.egg-info"])

# The adapters are installed a second time, for programs whose own `adapters` package hides ours.
second_copy = [f"shardfmt.{name}" for name in packages if name.startswith("adapters")]

setup(
    ext_modules=[kernel],
    packages=packages + second_copy,
    package_dir={"shardfmt.adapters": "adapters"},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if is_stable else {},
)
