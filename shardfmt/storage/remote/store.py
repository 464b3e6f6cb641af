"""Requests to an object store, through fsspec."""

import functools
import importlib.metadata
import inspect
import logging
import os
import posixpath
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from shardfmt.errors import DependencyError, ForbiddenError, NotFoundError, StorageError, UsageError, listing
from shardfmt.storage.location import Location, login_of, query_of, without_secrets
from shardfmt.storage.remote import multipart, retry, swap

T = TypeVar("T")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hdfs": "hdfs"}
_AZURE = ("az", "abfs", "abfss")
_LOCKING = ("ftp", "sftp", "ssh")
_WHOLE_PUTS = {"s3", "s3a", "gs", "gcs", *_AZURE}  # Elsewhere a file can be seen half written.
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|sas|sig|connection|cookie", re.IGNORECASE)
_TIMES = ("LastModified", "mtime", "updated", "last_modified", "created")
_GCS_ONE_REQUEST = 5 * 2**20  # gcsfs sends a smaller file as multipart, which can lose its last byte.
_WITH_GRPC = "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"  # A user who sets it has chosen gcsfs's class.
_LOCK_FOLDER = ".committing"
_NO_CONDITION = "this store has no conditional write and no lock"

LOCK_PATIENCE = 60.0  # Seconds. The lock is held only while the index is compared and replaced.

_memory_lock = threading.Lock()
_connecting: dict[int, threading.Lock] = {}


class Info(NamedTuple):
    is_folder: bool
    size: int
    time: float | None  # Of the last change, where the store tells.


class Store:
    """What lies at and beneath one URL. Every request is retried, and raises our errors, which hold no secret.

    Threads may share it. It pickles, and after a fork it reconnects. The name "" is the URL itself.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._address = location.address
        self._options = location.options
        self.name = str(location)
        self._scheme = self.name.partition(":")[0].lower()
        self._is_s3, self._is_gcs = (_EXTRAS.get(self._scheme) == extra for extra in ("s3", "gcs"))
        # By process and thread, or 0 for all threads. A parent's stay here, because freeing them would use its sockets.
        self._drivers: dict[tuple[int, int], tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._location,)

    def where(self, name: str) -> str:
        return posixpath.join(self.name, name) if name else self.name

    def info(self, name: str = "") -> Info | None:
        with suppress(NotFoundError):
            return _info(self._ask(name, lambda fs, key: fs.info(key)))
        return None

    def list(self) -> dict[str, Info]:
        """What lies directly beneath the URL."""
        with suppress(NotFoundError):
            found = self._ask("", lambda fs, key: fs.ls(key, detail=True))
            root = self._driver()[1].strip("/")
            inside = (each for each in found if each["name"].strip("/") != root)
            return {posixpath.basename(each["name"].rstrip("/")): _info(each) for each in inside}
        return {}

    def glob(self) -> Iterator[str]:
        """The URLs that this one matches as a pattern."""
        start = self.name[: self.name.rfind("/", 0, len(re.split(r"[*?\[]", self.name)[0])) + 1]
        root = self._driver()[1]
        skipped = len(root) - len(self.name[len(start) :].rstrip("/"))
        return (start + key[skipped:] for key in self._ask("", lambda fs, key: fs.glob(key)))

    def read(self, name: str, offset: int, size: int, fresh: bool = False) -> bytes:
        """The bytes of a range, or as many as lie before the file's end. `fresh` is for a file that changes."""

        def request(fs: Any, key: str) -> bytes:
            # The Hub's driver lists the folder to learn a file's size. An old listing does if the whole range comes.
            if not fs.async_impl and fs.dircache:
                with suppress(FileNotFoundError):
                    data = ranged(fs, key)
                    if len(data) >= size:
                        return data
                fs.dircache.clear()
            return ranged(fs, key)

        def ranged(fs: Any, key: str) -> bytes:
            from fsspec.implementations.arrow import ArrowFSWrapper

            # For a range, FTP's driver cuts the file to the size in a listing, which may be an earlier version's.
            if fresh and self._scheme == "ftp" and fs.size(key) < size:
                return bytes(fs.cat_file(key)[offset : offset + size])
            # For a range from 0, the driver of HDFS opens a stream that cannot seek, and then seeks in it.
            options: dict[str, Any] = {"seekable": True} if isinstance(fs, ArrowFSWrapper) else {}
            if self._scheme == "hf":
                options["cache_type"] = "none"  # Or it reads 5 MB ahead.
            try:
                return bytes(fs.cat_file(key, start=offset, end=offset + size, **options))
            except Exception as error:
                if retry.status(error) != 416:
                    raise
                return b""

        data = self._ask(name, request, fresh) if size else b""
        if len(data) > size:
            raise UsageError(f"{self.where(name)}: this server does not answer ranged reads. Copy the data elsewhere.")
        return data

    def read_all(self, name: str = "") -> bytes:
        def request(fs: Any, key: str) -> bytes:
            splits = self._is_s3 and "max_concurrency" in inspect.signature(fs._cat_file).parameters
            return bytes(fs.cat_file(key, **({"max_concurrency": 1} if splits else {})))  # Or it asks for the size.

        return self._ask(name, request)

    def write(self, name: str, data: bytes) -> None:
        self._put(name, lambda fs, key: swap.OnGcs(fs, key).write(data) if self._is_gcs else fs.pipe_file(key, data))

    def upload(self, name: str, path: str) -> None:
        def call(method: str, **arguments: Any) -> Any:
            return self._ask(name, lambda fs, key: swap.OnS3(fs, key).call(method, **arguments))

        if self._is_s3 and os.path.getsize(path) > multipart.PART:
            multipart.upload(call, path)
        elif self._is_gcs and os.path.getsize(path) < _GCS_ONE_REQUEST:
            self.write(name, Path(path).read_bytes())
        else:
            self._put(name, lambda fs, key: fs.put_file(path, key))

    def download(self, path: str) -> None:
        self._ask("", lambda fs, key: fs.get_file(key, path))

    def delete(self, name: str) -> None:
        with suppress(NotFoundError):  # A try whose reply was lost may have done it.
            self._ask(name, lambda fs, key: fs.rm_file(key))

    @functools.cached_property
    def why_writers_may_collide(self) -> str | None:
        """The reason, for a message, if `swap` cannot make its two steps one."""
        if not self._is_s3:
            is_safe = self._is_gcs or self._scheme in (*_AZURE, *_LOCKING, "memory")
            return None if is_safe else _NO_CONDITION

        def is_enforced(fs: Any, key: str) -> bool:
            probe = swap.OnS3(fs, key)
            return probe.is_amazons() or probe.enforces_condition()

        return None if self._ask(f".probe-{uuid.uuid4().hex}", is_enforced) else _NO_CONDITION

    def swap(self, name: str, old: bytes | None, new: bytes, single_writer: bool = False) -> bool:
        """Write `new` if the file still holds `old`, and say whether it was. See `why_writers_may_collide`."""
        if self._is_s3 or self._is_gcs or self._scheme in _AZURE:
            file = swap.OnS3 if self._is_s3 else swap.OnGcs if self._is_gcs else swap.OnAzure
            mark = uuid.uuid4().hex[:16]

            def conditionally(fs: Any, key: str) -> bool | None:
                with suppress(swap.NoCondition):
                    return swap.swap(file(fs, key), old, new, mark)
                return None

            is_written = self._ask(name, conditionally)
            if is_written is not None:
                return is_written
            if old is not None and not single_writer:
                raise swap.collision_error(self.name, _NO_CONDITION)
        with self._others_excluded():
            if self._ask(name, swap.content) != old:
                return False
            self.write(name, new)
        return True

    @contextmanager
    def _others_excluded(self) -> Iterator[None]:
        """Where the store has a way. On a file server, only one client can make a folder of a given name."""
        if self._scheme not in _LOCKING:
            with _memory_lock if self._scheme == "memory" else nullcontext():
                yield
            return
        self._ask("", _make_folder)
        deadline = time.monotonic() + LOCK_PATIENCE
        while not self._ask(_LOCK_FOLDER, _make_new_folder):
            if time.monotonic() > deadline:  # It is never taken over, because its holder may only be slow.
                raise StorageError(
                    f"{self.where(_LOCK_FOLDER)}: this folder is the lock for a commit, and could not be made for "
                    f"{LOCK_PATIENCE:g} seconds. Nothing was changed. If a writer was killed and left it, delete it."
                )
            retry.pause(1)
        try:
            yield
        finally:
            # Once only: a second try could remove the next writer's lock. If this fails, the next writer says so.
            with suppress(Exception):
                fs, root = self._driver()
                fs.rmdir(posixpath.join(root, _LOCK_FOLDER))

    def _put(self, name: str, put: Callable[[Any, str], object]) -> None:
        def by_rename(fs: Any, key: str) -> None:
            folder = posixpath.dirname(key)
            _make_folder(fs, folder)
            temporary = posixpath.join(folder, f".upload-{uuid.uuid4().hex}")
            put(fs, temporary)
            fs.mv(temporary, key)

        self._ask(name, put if self._scheme in _WHOLE_PUTS else by_rename)

    def _ask(self, name: str, request: Callable[[Any, str], T], fresh: bool = True) -> T:
        def attempt() -> T:
            fs, root = self._driver()
            if fresh and not fs.async_impl:
                fs.dircache.clear()
            try:
                return request(fs, (posixpath.join(root, name) if name else root) + query_of(self._address))
            except Exception as error:
                if not fs.async_impl and not isinstance(error, FileNotFoundError):  # Its connection may be dead.
                    del self._drivers[os.getpid(), threading.get_ident()]
                    fs.clear_instance_cache()
                raise

        return retry.retried(attempt, self.where(name), self._scrub)

    def _driver(self) -> tuple[Any, str]:
        """Threads share an asynchronous driver. Others, such as FTP's, have one connection, so each gets its own."""
        process = os.getpid()
        thread = threading.get_ident()
        driver = self._drivers.get((process, 0)) or self._drivers.get((process, thread))
        if not driver:
            with _connecting.setdefault(process, threading.Lock()):
                driver = self._connect()
            self._drivers[process, 0 if driver[0].async_impl else thread] = driver
        return driver

    def _connect(self) -> tuple[Any, str]:
        address = self._address.removesuffix(query_of(self._address))
        options = self._options
        if lost := [name for name in self._location.lost_options if not _SECRET_OPTION.search(name)]:
            # Without credentials a driver looks in its usual places, but without these it could ask another store.
            raise ForbiddenError(
                f"{self.name}: another program pickled this data set, and a pickle keeps its storage_options, such as "
                f"{listing(lost, 3)}, for that program's workers alone. Open it again here, with storage_options."
            )
        try:
            import fsspec

            if self._scheme not in fsspec.available_protocols() and self._scheme not in fsspec.registry:
                raise UsageError(f'{self.name}: fsspec has no driver for "{self._scheme}". Check the URL.')
            driver = fsspec.get_filesystem_class(self._scheme)
            _require("fsspec", "2025.10")  # An older one hangs after a fork.
            if self._is_s3:
                _require("aiobotocore", "2.16")  # With an older one, s3fs drops the condition of a write.
            if driver.async_impl:  # Others may refuse an option they do not know.
                options = {"use_listings_cache": False} | options
            if self._is_s3:
                address, options = self.name, _s3_options(address, fsspec.config.conf.get("s3", {}) | options)
            if driver.__module__ == "gcsfs.extended_gcsfs" and _WITH_GRPC not in os.environ:
                fs, root = _gcs_over_http(address, options)
            else:
                fs, root = fsspec.core.url_to_fs(address, **options)
        except DependencyError:
            raise
        except ImportError as error:
            extra = _EXTRAS.get(self._scheme, "remote")
            more = "" if self._scheme in _EXTRAS or error.name == "fsspec" else f" ({error})"
            raise DependencyError(
                f"{self.name}: this URL needs a driver{more}. Run: pip install 'shardfmt[{extra}]'"
            ) from None
        except OSError as error:
            if missing := re.match("Unable to load (libjvm|libhdfs)", str(error)):
                raise DependencyError(
                    f"{self.name}: {missing[1]} was not found. Install Java and Hadoop's client, and set JAVA_HOME, "
                    "HADOOP_HOME and CLASSPATH."
                ) from None
            raise
        if self._is_s3:
            fs.retries = 1
            fs.connect()  # Threads that each found no session would each make one.
        if self._is_gcs and not (log := logging.getLogger("gcsfs")).handlers:
            log.addHandler(logging.NullHandler())  # Or each failure is also printed, with a traceback and unscrubbed.
        return fs, root

    def _scrub(self, text: str) -> str:
        login = login_of(self._address).rpartition(":")[2]
        secrets = {login, unquote(login), query_of(self._address)[1:], *_secrets(self._options)}
        secrets.update(os.environ.get(name, "") for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
        text = without_secrets(text)
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def _make_folder(fs: Any, folder: str) -> None:
    """Drivers look and then make, so another upload can get in between, once for each level of the path."""
    for _ in range(folder.count("/")):
        with suppress(Exception):
            fs.makedirs(folder, exist_ok=True)
            return
        fs.dircache.clear()
    fs.makedirs(folder, exist_ok=True)


def _make_new_folder(fs: Any, folder: str) -> bool:
    """False if it is there already, which drivers report in no way of its own."""
    try:
        fs.mkdir(folder, create_parents=False)
    except Exception:
        fs.dircache.clear()
        fs.info(posixpath.dirname(folder))  # This raises if it was the connection that failed.
        return False
    return True


def _gcs_over_http(address: str, options: dict[str, Any]) -> tuple[Any, str]:
    """gcsfs's default class opens a gRPC channel, after which a forked `DataLoader` worker hangs or crashes."""
    from gcsfs.core import GCSFileSystem  # type: ignore[import-untyped]

    fs = GCSFileSystem(**GCSFileSystem._get_kwargs_from_urls(address) | options)
    return fs, fs._strip_protocol(address)


def _require(library: str, least: str) -> None:
    """pip keeps the floor of an extra only for those who installed the extra."""

    def release(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:2]]

    installed = importlib.metadata.version(library)
    if release(installed) < release(least):
        raise DependencyError(f"{library} {installed} is too old for shardfmt. Run: pip install '{library}>={least}'")


def _s3_options(address: str, options: dict[str, Any]) -> dict[str, Any]:
    if login := login_of(address):
        options = dict(zip(("key", "secret"), map(unquote, login.split(":", 1)), strict=True)) | options
    # botocore and s3fs each retry too, which would multiply the tries.
    ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 64}
    return options | {"config_kwargs": ours | (options.get("config_kwargs") or {})}


def _secrets(options: Mapping[str, Any], all_secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        is_secret = all_secret or bool(_SECRET_OPTION.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, is_secret)
        elif is_secret and isinstance(value, str):
            yield value


def _info(found: Mapping[str, Any]) -> Info:
    changed = next((found[key] for key in _TIMES if isinstance(found.get(key), datetime | int | float)), None)
    seconds = changed.timestamp() if isinstance(changed, datetime) else changed
    return Info(found["type"] == "directory", found.get("size") or 0, seconds)
