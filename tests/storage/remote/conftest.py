import uuid

import pytest
import s3fs

from shardfmt.storage.remote import retry
from tests.storage.remote.servers import Proxy, environment, s3_server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port, Proxy(port) as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in environment(proxy.port).items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture(scope="package")
def s3(server):
    """A client that goes past the proxy."""
    client = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{server.upstream}", use_listings_cache=False)
    client.mkdir("bucket")
    return client


@pytest.fixture(autouse=True)
def proxy(server, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFMT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.002)
    server.reset()
    return server


@pytest.fixture
def url():
    return f"s3://bucket/{uuid.uuid4().hex}"
