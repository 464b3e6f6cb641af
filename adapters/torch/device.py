"""Moving batches to a CUDA device while the trainer works on the one before."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

from shardfmt.load.stages.stage import Batch

from .tensors import map_tensors


def pinned(batch: Batch, device: torch.device) -> Batch:
    """PyTorch's allocator of pinned memory reuses a buffer only once the copies from it have finished."""
    with torch.cuda.device(device):  # A new thread would otherwise open a context on GPU 0.
        return map_tensors(lambda tensor: copy_into(torch.empty_like(tensor, pin_memory=True), tensor), batch)


def copy_into(destination: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """On this thread alone. PyTorch's own copy would start a full team of threads on each of the loader's."""
    dtype = torch.int16 if source.dtype == torch.bfloat16 else source.dtype  # NumPy has no bfloat16.
    np.copyto(destination.view(dtype).numpy(), source.view(dtype).numpy())
    return destination


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes: PyTorch keeps freed blocks for the stream that allocated them, so a new one strands them."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def copied_ahead(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """Pinned `batches` on `device`. Each is copied on a side stream, starting before the previous one is handed out."""
    side = _side_stream(device)

    def start() -> tuple[Batch, torch.cuda.Event] | Exception | None:
        try:
            batch = next(batches, None)
            if batch is None:
                return None
        except Exception as error:  # Raised at its own step, after the batch before it.
            return error
        with torch.cuda.stream(side):
            return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), batch), side.record_event()

    def claim(tensor: torch.Tensor) -> torch.Tensor:
        tensor.record_stream(torch.cuda.current_stream(device))  # Else the side stream could reuse it too soon.
        return tensor

    coming = start()
    while coming is not None:
        if isinstance(coming, Exception):
            raise coming
        (batch, copied) = coming
        coming = start()
        torch.cuda.current_stream(device).wait_event(copied)
        yield map_tensors(claim, batch)
