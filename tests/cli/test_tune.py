import pytest
import torch

import adapters.torch
import shardfmt
from shardfmt import kernel
from shardfmt.cli.tune_trials import Trial, bottleneck
from tests.load.images import write_images
from tests.support import cli


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize("flags", [[], ["--torch", "--plot"]])
def test_tune_ends_with_a_line_of_code_that_runs(tmp_path, out, flags):
    done = cli("tune", write_images(out), "--seconds", 0.05, "--batch-size", 4, "--image-size", 8, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"kernel: {kernel.NAME}")
    assert "threads=1, prefetch=4" in done.stdout
    assert ("num_workers=1, prefetch_factor=2" in done.stdout) == (tmp_path / "tune.png").exists() == bool(flags)
    exec(done.stdout.splitlines()[-1], names := {"shardfmt": shardfmt, "torch": torch, "adapters": adapters})
    assert sum(len(batch["image"]) for batch in names["loader"]) == 12


@pytest.mark.parametrize(
    ("reading", "decoding", "disk", "named"), [(1, 8, 1e8, "decoding"), (8, 1, 1e8, "disk"), (8, 0, 0, "Python")]
)
def test_the_bottleneck_is_where_the_time_went(reading, decoding, disk, named):
    stats = {"reading_seconds": reading, "decoding_seconds": decoding, "waiting_seconds": 10}
    assert bottleneck(Trial({}, 1, 1, disk, stats)).startswith(named)
