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


@pytest.fixture(params=[*INSTRUCTIONS, "numpy"])
def kernel(request):
    """The compiled kernel with each instruction set, and the twin."""
    if request.param == "numpy":
        return twin
    module = request.getfixturevalue("native")
    if module.use_instructions(request.param) != request.param:
        pytest.skip(f"needs a processor with {request.param}")
    return module
