"""Secrets in a pickle that only this program's own processes can read.

A pickle may go to a worker, which needs the credentials, or into a checkpoint, which must not have them, and an object
cannot tell which. So they are encrypted with the random key that `multiprocessing` makes for each program and hands to
its children. That key is stored nowhere, and ends with the program.
"""

import hashlib
import hmac
import multiprocessing
import pickle
from typing import Any

_TAG_SIZE = 32


def sealed(secrets: Any) -> bytes:
    """The tag is an HMAC of the content, and also the nonce of the SHAKE-256 stream that hides it."""
    import cloudpickle

    content = cloudpickle.dumps(secrets)
    tag = _tag(content)
    return tag + _masked(content, tag)


def unsealed(data: bytes) -> Any:
    """What was sealed, or `None` in another program."""
    tag = data[:_TAG_SIZE]
    content = _masked(data[_TAG_SIZE:], tag)
    return pickle.loads(content) if hmac.compare_digest(tag, _tag(content)) else None


def _key(purpose: bytes) -> bytes:
    return hmac.digest(bytes(multiprocessing.current_process().authkey), b"shardfmt " + purpose, "sha256")


def _tag(content: bytes) -> bytes:
    return hmac.digest(_key(b"tag"), content, "sha256")


def _masked(data: bytes, tag: bytes) -> bytes:
    stream = hashlib.shake_256(_key(b"stream") + tag).digest(len(data))
    return bytes(byte ^ mask for byte, mask in zip(data, stream, strict=True))
