"""`shardfmt.pack`, spread over the nodes of a Ray cluster."""

import logging
import os
import sys
import uuid
from logging.handlers import BufferingHandler
from typing import Any

import ray

import shardfmt
from shardfmt.arguments import in_command, is_in_command, option
from shardfmt.convert.settings import log
from shardfmt.errors import whole
from shardfmt.progress import progress_bar
from shardfmt.storage.factory import folder_at
from shardfmt.storage.location import Path, joined
from shardfmt.write.commit import parse_mode, starting_point

Note = tuple[int, str, bool]  # The level, the message, and whether it is about a skipped record.


def pack(
    source: Any,
    out: Path,
    *,
    parts: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> Any:
    """As `shardfmt.pack`, in `parts` Ray tasks: by default one for each CPU. Every node must reach both paths.

    This joins the cluster that `ray.init()` would, unless Ray is running already.
    """
    if refused := [name for name in ("part", "job", "resume", "dry_run") if options.pop(name, None)]:
        raise shardfmt.UsageError(f"{option(refused[0])} cannot be used when packing on Ray.")
    if options.get("shuffle"):
        raise shardfmt.UsageError(
            f"{option('shuffle', True)} cannot be used when packing on Ray, because a task holds only its own share of "
            f"the records. Pack without it, and then pack that data set with {option('shuffle', True)} on one machine."
        )
    mode = parse_mode(append, overwrite)
    storage_options = options.get("storage_options")
    single_writer = options.get("single_writer", False)
    starting_point(folder_at(out, storage_options), mode, single_writer)  # Refuse now, and not after all the work.
    if not ray.is_initialized():
        ray.init()
    count = max(1, int(ray.cluster_resources().get("CPU", 1))) if parts is None else whole("parts", parts, 1)
    options |= {"job": uuid.uuid4().hex, "append": append}
    task = ray.remote(_pack_part)
    shared = ray.put(source)
    running = [
        task.remote(os.getcwd(), shared, out, options | {"part": (part, count)}, is_in_command())
        for part in range(count)
    ]
    receipts: dict[str, list[shardfmt.Receipt]] = {}
    said: set[Note] = set()
    try:
        with progress_bar(progress, unit=" parts", total=count) as bar:
            while running:
                (done,), running = ray.wait(running)
                result, notes = ray.get(done)
                if isinstance(result, shardfmt.Error):
                    raise result
                for split, receipt in result.items() if isinstance(result, dict) else [("", result)]:
                    receipts.setdefault(split, []).append(receipt)
                for level, message, is_skip in (note for note in notes if note not in said):
                    log.log(level, "%s", message, extra={"is_skip": is_skip})
                said.update(notes)
                bar.update()
    finally:
        for unfinished in running:
            ray.cancel(unfinished)
    made = {
        split: shardfmt.commit(
            joined(out, split) if split else out,
            found,
            mode=mode,
            single_writer=single_writer,
            storage_options=storage_options,
        )
        for split, found in receipts.items()
    }
    return made.get("", made)


def _pack_part(folder: str, source: Any, out: Path, options: dict[str, Any], as_flags: bool) -> tuple[Any, list[Note]]:
    """The receipt or the error, and the notes. Ray would hide a raised error's message in a traceback."""
    notes = BufferingHandler(sys.maxsize)
    level = log.level
    home = os.getcwd()
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    try:
        if os.path.isdir(folder):  # Relative paths mean what they did to the caller.
            os.chdir(folder)
        with in_command(as_flags):
            result = shardfmt.pack(source, out, **options)
    except shardfmt.Error as error:
        result = error
    finally:
        os.chdir(home)
        log.removeHandler(notes)
        log.setLevel(level)
    return result, [(record.levelno, record.getMessage(), getattr(record, "is_skip", False)) for record in notes.buffer]
