"""Replacing a file in a store, but only if it still holds what the writer saw.

A conditional PUT may succeed and its reply be lost, and the HTTP client may send it again unasked. So the file's
metadata carries the marks of its latest writes, in which a writer finds its own even after others have followed.
"""

import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from shardfmt.arguments import option
from shardfmt.errors import UsageError
from shardfmt.storage.remote import retry

_MARKS = 100  # As many as fit the 2 KB that S3 allows for metadata.


class NoCondition(Exception):
    """The store has answered that it has no conditional write."""


def collision_error(where: str, reason: str) -> UsageError:
    return UsageError(
        f"{where}: {reason}, so of two changes at the same time one could be lost. Nothing was changed. "
        f"If nobody else writes to this data set now, pass {option('single_writer', True)}."
    )


def swap(file: "OnS3 | OnGcs | OnAzure", old: bytes | None, new: bytes, mark: str) -> bool:
    """Write `new` if the file holds `old`, and say whether it was. With the same `mark`, it is safe to repeat."""

    def state() -> tuple[str | None, list[str]]:
        version, metadata = file.head()
        return version, {name.lower(): value for name, value in metadata.items()}.get("commits", "").split()

    version, marks = state()  # First: if the file changes before it is read, the condition fails.
    is_due = mark not in marks and (None if version is None else file.read(version)) == old
    return (is_due and file.put(new, {"commits": " ".join([mark, *marks][:_MARKS])}, version)) or mark in state()[1]


def content(fs: Any, key: str, **options: Any) -> bytes | None:
    with suppress(FileNotFoundError):
        return bytes(fs.cat_file(key, **options))
    return None


class OnS3:
    """`head` gives a file's version, or `None` if it is missing. `put` writes only if that version is still current."""

    def __init__(self, fs: Any, key: str) -> None:
        self._fs = fs
        self._key = key
        self._place = dict(zip(("Bucket", "Key"), fs.split_path(key), strict=False))

    def call(self, method: str, **arguments: Any) -> Any:
        return self._fs.call_s3(method, **self._place, **arguments)

    def head(self) -> tuple[str | None, Mapping[str, str]]:
        with suppress(FileNotFoundError):
            head = self.call("head_object")
            return head["ETag"], head["Metadata"]
        return None, {}

    def read(self, version: str) -> bytes | None:
        return content(self._fs, self._key)  # It may be of a later version.

    def put(self, data: bytes, metadata: dict[str, str], version: str | None) -> bool:
        put = {"Body": data, "Metadata": metadata}
        try:
            self.call("put_object", **put, **({"IfMatch": version} if version else {"IfNoneMatch": "*"}))
        except OSError as error:
            if retry.status(error) == 412:
                return False
            if retry.status(error) == 501:
                raise NoCondition from None
            raise
        return True

    def is_amazons(self) -> bool:
        return (urlsplit(self._fs.s3.meta.endpoint_url).hostname or "").endswith(".amazonaws.com")

    def enforces_condition(self) -> bool:
        """Try it on this file, which must be a new one: some stores that speak S3 take the condition and ignore it."""
        self.call("put_object", Body=b"")
        try:
            return not self.put(b"", {}, f'"{"0" * 32}"')
        except NoCondition:
            return False
        finally:
            with suppress(OSError):  # A writer need not be allowed to delete.
                self.call("delete_object")


class OnAzure:
    """adlfs cannot pass the metadata, so this calls Azure's own client, which adlfs holds."""

    def __init__(self, fs: Any, key: str) -> None:
        self._fs = fs
        self._container, self._blob, _ = fs.split_path(key)

    def _call(self, request: Callable[[Any], Awaitable[Any]]) -> Any:
        from fsspec.asyn import sync

        async def on_blob() -> Any:
            async with self._fs.service_client.get_blob_client(self._container, self._blob) as blob:
                return await request(blob)

        return sync(self._fs.loop, on_blob)

    def head(self) -> tuple[str | None, Mapping[str, str]]:
        from azure.core.exceptions import ResourceNotFoundError

        with suppress(ResourceNotFoundError):
            properties = self._call(lambda blob: blob.get_blob_properties())
            return properties.etag, properties.metadata or {}
        return None, {}

    def read(self, version: str) -> bytes | None:
        return content(self._fs, f"{self._container}/{self._blob}")  # It may be of a later version.

    def put(self, data: bytes, metadata: dict[str, str], version: str | None) -> bool:
        from azure.core import MatchConditions
        from azure.core.exceptions import ResourceExistsError, ResourceModifiedError

        options: dict[str, Any] = {"metadata": {"is_directory": "false", **metadata}, "overwrite": version is not None}
        if version is not None:
            options.update(etag=version, match_condition=MatchConditions.IfNotModified)
        try:
            self._call(lambda blob: blob.upload_blob(data, **options))
        except (ResourceExistsError, ResourceModifiedError):
            return False
        return True


class OnGcs:
    def __init__(self, fs: Any, key: str) -> None:
        self._fs = fs
        self._key = key

    @staticmethod
    def takes_condition(fs: Any) -> bool:
        """gcsfs before 2026.12 takes the condition, and ignores it."""
        return "if_generation_match" in inspect.signature(fs._pipe_file).parameters

    def head(self) -> tuple[str | None, Mapping[str, str]]:
        with suppress(FileNotFoundError):
            info = self._fs.info(self._key)
            return info.get("generation"), info.get("metadata") or {}
        return None, {}

    def read(self, version: str) -> bytes | None:
        return content(self._fs, self._key, generation=version)  # Or a cache could answer with an earlier one.

    def write(self, data: bytes) -> None:
        """With no condition."""
        if _loses_its_end(data):
            self._post(data, {})
        else:
            self._fs.pipe_file(self._key, data)

    def put(self, data: bytes, metadata: dict[str, str], version: str | None) -> bool:
        try:
            if self.takes_condition(self._fs) and not _loses_its_end(data):
                self._fs.pipe_file(self._key, data, metadata=metadata, if_generation_match=int(version or 0))
            else:
                self._post(data, metadata, ifGenerationMatch=version or "0")
        except Exception as error:
            if retry.status(error) == 412 or FileExistsError in (type(error), type(error.__cause__)):
                return False
            raise
        return True

    def _post(self, data: bytes, metadata: dict[str, str], **condition: str) -> None:
        """The multipart upload of GCS's JSON API."""
        (bucket, name, _) = self._fs.split_path(self._key)
        boundary = uuid.uuid4().hex
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps({'name': name, 'metadata': metadata})}\r\n"
            f"--{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n"
        )
        self._fs.call(
            "POST",
            self._fs.base.removesuffix("storage/v1/") + f"upload/storage/v1/b/{bucket}/o",
            uploadType="multipart",
            headers={"Content-Type": f'multipart/related; boundary="{boundary}"'},
            data=head.encode() + data + f"\r\n--{boundary}--".encode(),
            **condition,
        )


def _loses_its_end(data: bytes) -> bool:
    """gcsfs puts only LF between the data and the multipart boundary, so a server can take a last CR for part of it."""
    return data.endswith(b"\r")
