"""Compiles the kernel. All other settings are in pyproject.toml."""

import os
from glob import glob

from setuptools import Extension, find_namespace_packages, setup

kernel = Extension(
    "shardfmt.kernel.native",
    sorted(glob("shardfmt/kernel/*.c")),
    depends=sorted(glob("shardfmt/kernel/*.h")),
    extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden"],
    optional=os.environ.get("SHARDFMT_KERNEL") != "c",  # Without it, the NumPy twin serves.
)
packages = find_namespace_packages(include=["shardfmt*", "adapters*"], exclude=["*.__pycache__", "*.egg-info"])

# The adapters are installed a second time, for programs whose own `adapters` package hides ours.
second_copy = [f"shardfmt.{name}" for name in packages if name.startswith("adapters")]

setup(ext_modules=[kernel], packages=packages + second_copy, package_dir={"shardfmt.adapters": "adapters"})
