import platform

import pytest

from shardfmt.kernel import twin

INSTRUCTIONS = ["avx2", "sse2"] if platform.machine() == "x86_64" else ["neon"]


@pytest.fixture
def native():
    """With SHARDFMT_KERNEL=c a missing module has already been an error, so this skips only without that."""
    module = pytest.importorskip("shardfmt.kernel.native")
    yield module
    module.use_instructions()


def _with_instructions(request):
    module = request.getfixturevalue("native")
    if module.use_instructions(request.param) != request.param:
        pytest.skip(f"needs a processor with {request.param}")
    return module


@pytest.fixture(params=INSTRUCTIONS)
def compiled(request):
    """The compiled kernel with each instruction set."""
    return _with_instructions(request)


@pytest.fixture(params=[*INSTRUCTIONS, "numpy"])
def kernel(request):
    """Those, and the twin."""
    return twin if request.param == "numpy" else _with_instructions(request)
