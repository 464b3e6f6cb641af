"""Uploading a large file to S3 in parts. s3fs would send all of them again when one fails."""

import mimetypes
import os
import uuid
from collections.abc import Callable
from typing import Any

from shardfmt.errors import NotFoundError, StorageError
from shardfmt.storage.remote.pools import in_order

PART = 2**25
_MOST_PARTS = 10_000  # S3's limit.
_AT_ONCE = 8


def upload(call: Callable[..., Any], path: str) -> None:
    """`call(method, **arguments)` makes one request about the target, and retries it."""
    size = os.path.getsize(path)
    mark = uuid.uuid4().hex
    step = max(PART, -(-size // _MOST_PARTS))
    kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
    started = call("create_multipart_upload", ContentType=kind, Metadata={"upload": mark})["UploadId"]

    def send(start: int) -> dict[str, Any]:
        with open(path, "rb") as file:
            file.seek(start)
            reply = call("upload_part", UploadId=started, PartNumber=start // step + 1, Body=file.read(step))
        return {"PartNumber": start // step + 1, "ETag": reply["ETag"]}

    try:
        parts = list(in_order("requests", send, range(0, size, step), _AT_ONCE))
        try:
            call("complete_multipart_upload", UploadId=started, MultipartUpload={"Parts": parts})
        except NotFoundError:  # A try whose reply was lost may have done it.
            if {name.lower(): value for name, value in call("head_object")["Metadata"].items()}.get("upload") != mark:
                raise
    except BaseException as error:
        if not _abort(call, started) and isinstance(error, StorageError):
            raise type(error)(
                f"{error} The upload could not be aborted either, so its parts take up space in the bucket until you "
                "or a lifecycle rule abort it."
            ) from None
        raise


def _abort(call: Callable[..., Any], started: str) -> bool:
    try:
        call("abort_multipart_upload", UploadId=started)
    except StorageError as error:
        return isinstance(error, NotFoundError)
    return True
