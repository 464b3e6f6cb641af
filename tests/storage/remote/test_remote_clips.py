import numpy as np
import pytest

import shardfmt
from tests.media.sounds import sound_file
from tests.support import write


@pytest.mark.filterwarnings("ignore:.*cache")
@pytest.mark.parametrize("cache_size", [None, 1000])
def test_clips_of_long_recordings_come_from_the_cache_and_by_range(url, cache_size):
    files = [sound_file(np.arange(n, dtype=np.float32), 8000, "WAV", subtype="FLOAT") for n in (300_000, 400_000)]
    write(url, {"audio": "audio"}, [{"audio": file} for file in files])
    loader = shardfmt.Loader(shardfmt.open(url, cache_size=cache_size), batch_size=2, clip={"seconds": 0.01})
    for _ in range(2):
        (batch,) = loader
        assert batch["audio"].tolist() == [list(range(half - 40, half + 40)) for half in (150_000, 200_000)]
