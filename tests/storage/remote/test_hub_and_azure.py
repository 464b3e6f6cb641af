"""The real drivers of hf:// and az://, against just enough of each service."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import shardfmt
from shardfmt.storage.location import Location
from shardfmt.storage.remote import retry
from shardfmt.storage.remote.store import Store
from tests.storage.remote.data import PER_SHARD, ids, write
from tests.storage.remote.servers import Proxy

HUB = "hf://datasets/me/set"


class Service(Proxy):
    """Serves the files of a folder at any path that ends in their names."""

    def __init__(self, folder):
        super().__init__(None)
        self.folder = folder

    def answer(self, method, path, body, headers):
        path, headers = unquote(urlsplit(path).path), {name.lower(): value for name, value in headers.items()}
        if "/me/private" in path:
            return 401, [("X-Error-Code", "RepoNotFound")], b""
        if "/tree/" in path:
            files = [{"path": file.name, "size": file.stat().st_size} for file in self.folder.iterdir()]
            return 200, [], json.dumps([{"type": "file", "oid": "0", **file} for file in files]).encode()
        if path.startswith("/api/"):
            return 200, [], b'{"id": "me/set"}'
        data = (self.folder / path.rpartition("/")[2]).read_bytes()
        about = [("x-ms-blob-type", "BlockBlob"), ("Content-Length", str(len(data))), ("ETag", '"0"')]
        if not (asked := re.findall(r"\d+", headers.get("x-ms-range") or headers.get("range", ""))):
            return 200, about, data
        start, last = int(asked[0]), min(int(asked[1]), len(data) - 1)
        return 206, [*about, ("Content-Range", f"bytes {start}-{last}/{len(data)}")], data[start : last + 1]


@pytest.fixture
def service(tmp_path):
    with Service(write(tmp_path / "set", 2)) as service:
        yield service


@pytest.fixture
def hub(service, monkeypatch):
    from huggingface_hub import constants, hf_hub_url

    endpoint, template = f"http://127.0.0.1:{service.port}", constants.HUGGINGFACE_CO_URL_TEMPLATE
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template.replace(constants.ENDPOINT, endpoint))
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    assert hf_hub_url("me/set", "file", endpoint=endpoint).startswith(endpoint)
    return {"endpoint": endpoint, "token": False}


@pytest.fixture
def azure(service):
    pytest.importorskip("adlfs")
    endpoint = f"http://127.0.0.1:{service.port}/me"
    return {"connection_string": f"AccountName=me;AccountKey=a2V5;BlobEndpoint={endpoint}"}


class Container(Proxy):
    """Blobs in memory, with Azure's conditions and metadata."""

    def __init__(self):
        super().__init__(None)
        self.blobs = {}

    def answer(self, method, path, body, headers):
        with self.writing:
            return self.answer_alone(method, urlsplit(path), body, {k.lower(): v for k, v in headers.items()})

    def answer_alone(self, method, url, body, headers):
        name = unquote(url.path).removeprefix("/me/sets/")
        if "comp=list" in url.query:
            facts = "<Content-Length>{}</Content-Length><BlobType>BlockBlob</BlobType>"
            entry = f"<Blob><Name>{{}}</Name><Properties>{facts}</Properties></Blob>"
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            blobs = "".join(entry.format(n, len(data)) for n, (data, _) in self.blobs.items() if n.startswith(prefix))
            if prefix == "set":  # The data set's folder itself.
                blobs = "<BlobPrefix><Name>set/</Name></BlobPrefix>"
            listing = (
                f"<EnumerationResults ContainerName='sets'><Blobs>{blobs}</Blobs><NextMarker/></EnumerationResults>"
            )
            return 200, [("Content-Type", "application/xml")], listing.encode()
        data, about = self.blobs.get(name, (None, {}))
        if method == "PUT":
            if headers.get("if-none-match") == "*" and data is not None:
                return 409, [("x-ms-error-code", "BlobAlreadyExists")], b""
            if headers.get("if-match") not in (None, about.get("ETag")):
                return 412, [("x-ms-error-code", "ConditionNotMet")], b""
            about = {key: value for key, value in headers.items() if key.startswith("x-ms-meta-")}
            about |= {"ETag": f'"{uuid.uuid4().hex}"', "x-ms-blob-type": "BlockBlob"}
            self.blobs[name] = body, about
            return 201, [("ETag", about["ETag"])], b""
        if data is None:
            return 404, [("x-ms-error-code", "BlobNotFound")], b""
        if method == "HEAD":
            return 200, [*about.items(), ("Content-Length", str(len(data)))], b""
        start, last = map(int, re.findall(r"\d+", headers["x-ms-range"]))
        last = min(last, len(data) - 1)
        return 206, [*about.items(), ("Content-Range", f"bytes {start}-{last}/{len(data)}")], data[start : last + 1]


def test_appends_to_azure_all_land_once_also_at_once_or_with_a_lost_reply():
    pytest.importorskip("adlfs")
    with Container() as container:
        endpoint = f"http://127.0.0.1:{container.port}/me"
        options = {"connection_string": f"AccountName=me;AccountKey=a2V5;BlobEndpoint={endpoint}"}

        def append(number):
            write("az://sets/set", 1, number * 4, per_shard=4, mode="append", storage_options=options)

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(append, range(6)))
        container.fail("lose reply", "PUT", "/index.msgpack")
        append(6)
        assert sorted(shardfmt.open("az://sets/set", storage_options=options).column("id")) == list(range(28))


def test_the_hub_is_not_listed_for_each_ranged_read(service, hub):
    store, shard = Store(Location(HUB, hub)), next(service.folder.glob("*.shard"))
    for start in range(0, 2000, 100):
        assert store.read(shard.name, start, 10) == shard.read_bytes()[start : start + 10]
    assert sum("/tree/" in request.path for request in service.requests) == 1
    assert service.downloaded() == 200


def test_what_the_hub_has_gained_since_it_was_listed_is_read(service, hub):
    for count in (2, 3, 4):
        dataset = shardfmt.open(HUB, storage_options=hub)
        assert ids(shardfmt.Loader(dataset, batch_size=64)) == list(range(count * PER_SHARD))
        write(service.folder, 1, count * PER_SHARD, mode="append")


def test_a_repository_that_the_hub_does_not_admit_to_is_not_found(hub):
    with pytest.raises(shardfmt.NotFoundError):
        shardfmt.open("hf://datasets/me/private", storage_options=hub)


@pytest.mark.parametrize(("url", "options"), [(HUB, "hub"), ("az://sets/set", "azure")])
def test_too_many_requests_is_retried(service, request, monkeypatch, url, options):
    monkeypatch.setattr(retry, "pause", (pauses := []).append)
    left = [(429, "Busy")] * 2
    service.fault = lambda method, path: left.pop() if left else None
    assert len(shardfmt.open(url, storage_options=request.getfixturevalue(options))) == 2 * PER_SHARD
    assert pauses == [1, 2]


@pytest.mark.parametrize(("url", "options"), [(HUB, "hub"), ("az://sets/set", "azure")])
def test_forbidden_is_told_apart(service, request, url, options):
    service.fault = lambda method, path: (403, "AuthorizationFailure")
    with pytest.raises(shardfmt.ForbiddenError):
        shardfmt.open(url, storage_options=request.getfixturevalue(options))
