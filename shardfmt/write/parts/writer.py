"""Writing one part of a job."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shardfmt.errors import ConflictError, UsageError, quote, whole
from shardfmt.storage.location import Path, StorageOptions
from shardfmt.storage.size import SHARD_SIZE
from shardfmt.write.parts.job import Parts
from shardfmt.write.parts.receipt import Receipt, terms_of
from shardfmt.write.writer import Types, Writer


class Attempt(Writer):
    """Writes a part, in place of any earlier attempt. `resume_as` is the `job` of a `Writer`."""

    def __init__(
        self,
        parts: Parts,
        part: int,
        schema: Types | None = None,
        *,
        terms: dict[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        resume_as: str | None = None,
        **options: Any,
    ) -> None:
        self._place = (parts, part)
        self._terms = terms
        self._receipt: Receipt | None = None
        noted = {"terms": terms, "metadata": metadata or {}}
        options["single_writer"] = True  # Of two attempts at once, either may win.
        super().__init__(parts.path(part), schema, mode="overwrite", metadata=noted, job=resume_as, **options)

    @property
    def receipt(self) -> Receipt:
        """What `shardfmt.commit` takes. There is one once the writer is closed."""
        if self._receipt is None:
            raise UsageError(f"Part {self._place[1]} has no receipt, because its writer was not closed.")
        return self._receipt

    def close(self) -> None:
        """Finish the part. Closing again does nothing."""
        if self._receipt is None:
            parts, part = self._place
            self._metadata["settled_classes"] = sorted(self._settled_classes)
            with suppress(ConflictError):  # Another attempt finished meanwhile, and is as good as this one.
                super().close()
            receipt = parts.receipt(part)
            if receipt is None or terms_of(receipt) != self._terms:
                raise ConflictError(
                    f"{parts.target.name}: another job took part {part} of job {quote(parts.job)} meanwhile. "
                    "Give each job a name of its own."
                )
            self._receipt = receipt


class PartWriter(Attempt):
    """A `Writer` for one part of a job. No record is in the data set until `shardfmt.commit` is given every `receipt`.

    `job` names the whole job, and differs from that of any other that writes to `path`. `part` counts from 0. Any
    process may write a part any number of times, even at once: one attempt counts. Other options are `Writer`'s.
    """

    def __init__(
        self,
        path: Path,
        schema: Types | None = None,
        *,
        job: str,
        part: int,
        shard_size: int | str = SHARD_SIZE,
        types: Types | None = None,
        classes: Mapping[str, Sequence[str]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        compress: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if not job:
            raise UsageError(f"job is a name that all the parts share, found {job!r}.")
        super().__init__(
            Parts(path, job, storage_options),
            whole("part", part, 0),
            schema,
            shard_size=shard_size,
            types=types,
            classes=classes,
            metadata=metadata,
            compress=compress,
        )

    def __enter__(self) -> "PartWriter":
        return self
