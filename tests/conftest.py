import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import write_ids, write_mixed

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile("quick", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck])
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """20 records of every kind of field, in several shards. Read only."""
    return write_mixed(tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="session")
def ids(tmp_path_factory):
    """103 numbered records in several shards. Read only."""
    return write_ids(tmp_path_factory.mktemp("ids"), 103)
