import pytest


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))


@pytest.fixture
def small_chunks(monkeypatch):
    """So that a few hundred records are many chunks."""
    for module in ("source", "tables.csv", "tables.arrow", "python.objects", "text.raw_tokens"):
        monkeypatch.setattr(f"shardfmt.convert.sources.{module}.CHUNK_SIZE", 400)
