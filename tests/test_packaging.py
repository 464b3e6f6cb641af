"""What `pip install` gives, with a compiler and without one."""

import os
import shutil
import sys
import tarfile
import zipfile

import pytest

from tests.support import ROOT, cli, python

COMPILED = "shardfmt/kernel/native.abi3.so"
BUILD = "import sys; from setuptools import build_meta; print(getattr(build_meta, sys.argv[1])(sys.argv[2]))"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a compiler that CC chooses")


def build(hook, folder, target, **variables):
    environment = os.environ | {"SHARDFMT_KERNEL": "", **variables}
    return target / python(BUILD, hook, target, cwd=folder, env=environment).splitlines()[-1]


def sources(folder, *patterns):
    return {path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """Built from a copy of the tree, with any kernel that has been compiled there."""
    tree = tmp_path_factory.mktemp("tree")
    for name in ("shardfmt", "adapters"):
        shutil.copytree(ROOT / name, tree / name)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    return build("build_sdist", tree, tree)


@pytest.fixture
def source(sdist, tmp_path):
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / sdist.name.removesuffix(".tar.gz")


def install(source, folder, **variables):
    """Build a wheel and unpack it in `folder`. Gives its files, and a function that runs its command."""
    with zipfile.ZipFile(build("build_wheel", source, source, **variables)) as wheel:
        wheel.extractall(folder)
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    return names, lambda *arguments: cli(*arguments, cwd=folder, env=os.environ | {"SHARDFMT_KERNEL": ""})


def python_files(source):
    names = sources(source, "shardfmt/**/*.py", "shardfmt/py.typed", "adapters/**/*.py", "adapters/*/py.typed")
    return names | {f"shardfmt/{name}" for name in names if name.startswith("adapters/")}


def test_the_sdist_holds_every_source_file_and_nothing_compiled(source):
    patterns = [f"{top}/**/*.{end}" for top in ("shardfmt", "adapters") for end in ("py", "typed", "c", "h")]
    assert sources(source, *patterns, "**/*.so", "**/*.pyc") == sources(ROOT, *patterns)


def test_the_wheel_holds_the_compiled_kernel_even_if_the_compiler_warns(source, tmp_path, mixed):
    pytest.importorskip("shardfmt.kernel.native")
    names, run = install(source, tmp_path / "site", CPPFLAGS="-Wpadded")
    assert names == python_files(source) | {COMPILED}
    assert list(source.glob("shardfmt-*-cp311-abi3-*.whl"))
    assert "kernel: c" in run("--version").stdout
    assert run("verify", mixed).returncode == 0


def test_an_install_without_a_compiler_works_and_says_which_kernel_it_has(source, tmp_path, mixed):
    names, run = install(source, tmp_path / "site", CC="false")
    assert names == python_files(source)
    assert "kernel: numpy" in run("--version").stdout
    assert run("verify", mixed).returncode == 0


def test_an_install_that_requires_the_kernel_fails_without_a_compiler(source):
    with pytest.raises(AssertionError, match=r"error: .*false"):
        build("build_wheel", source, source, CC="false", SHARDFMT_KERNEL="c")


@pytest.mark.parametrize("command", ["pack", "export"])
def test_a_pyarrow_that_needs_a_newer_numpy_gets_advice(command, mixed, tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise ImportError('pyarrow requires NumPy 2.0 or newer, found 1.26.4')")
    target = ["-o", "out"] if command == "pack" else ["-o", "out.parquet", "--to", "parquet"]
    done = cli(command, mixed, *target, cwd=tmp_path, env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"})
    assert done.stderr.startswith("error: pyarrow cannot be imported")
    assert "pip install 'pyarrow<26'" in done.stderr
