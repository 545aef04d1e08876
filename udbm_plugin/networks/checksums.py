"""Telling whole weight files from damaged ones. Neither torch.load nor safetensors checks a file's content."""

import ctypes
import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor


def archive_is_whole(path: Path) -> bool:
    """torch.save writes a zip file, with a CRC for each entry unless a program has turned those off."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not any(entry.CRC for entry in archive.infolist()) or archive.testzip() is None
    except PermissionError:
        raise
    except Exception:  # damage shows up as nearly any exception
        return False


def archive_identity(path: Path) -> str:
    """Of the tensors in a torch.save file, from its directory alone."""
    with zipfile.ZipFile(path) as archive:
        return _digest([entry.CRC for entry in archive.infolist() if "/data/" in entry.filename])


def checksum(weights: Mapping[str, Tensor], description: str) -> str:
    """Of CPU tensors and the text that goes with them."""

    def crc(name: str) -> tuple[str, int]:
        flat = weights[name].detach().contiguous().view(-1).view(torch.uint8)
        # This reads the memory in place. `Tensor.numpy` would too, but needs NumPy.
        return name, zlib.crc32((ctypes.c_char * len(flat)).from_address(flat.data_ptr()))

    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:  # which pays only for large tensors
        large = {name: pool.submit(crc, name) for name, weight in weights.items() if weight.nbytes > 1 << 19}
        return _digest(
            [description, *(large[name].result() if name in large else crc(name) for name in sorted(weights))]
        )


def _digest(values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]
