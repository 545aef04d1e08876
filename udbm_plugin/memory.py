"""How much memory is free, and how much some work takes."""

import ctypes
import platform
import re
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks instead of faulting in new ones. It affects the whole process."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, mallopt = -1, -4, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def _trim() -> None:
    """Give back what `keep_freed_memory` holds."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _kept_by_graphs(device: torch.device) -> int:
    """The working memory of CUDA graphs, which torch counts as cached although nothing else can use it."""
    pools = (s for s in torch.cuda.memory_snapshot() if s["device"] == device.index and any(s["segment_pool_id"]))
    return sum(segment["total_size"] - segment["allocated_size"] for segment in pools)


def free_memory(device: torch.device) -> int:
    """The bytes that this process can still take on `device`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device) - _kept_by_graphs(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def used_memory(device: torch.device) -> int:
    """The bytes of a GPU's tensors, or of the whole process on a CPU. `peak_memory` counts the same."""
    if device.type == "cuda":
        return torch.cuda.memory_allocated(device)
    _trim()
    return psutil.Process().memory_info().rss


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) + _kept_by_graphs(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    status = Path("/proc/self/status")  # Linux's getrusage includes the peak of the program that started this one
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return 1024 * int(found[1])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def reset_peak(device: torch.device) -> None:
    """A process's own can be reset on Linux only, and not in every sandbox."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        _trim()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


class TensorBytes(TorchDispatchMode):
    """Follows the tensors that are made on `device` inside this context. `peak` is the most that lived at once."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device_type, self.now, self.peak = device.type, 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = self._storages((args, kwargs))
        for key, storage in self._storages(result).items():
            if key not in given:
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.now)
        return result

    def _storages(self, values: Any) -> dict[int, torch.UntypedStorage]:
        tensors = (value for value in tree_leaves(values) if isinstance(value, torch.Tensor))
        dense = (t for t in tensors if t.layout == torch.strided and t.device.type == self.device_type)
        return {id(storage): storage for storage in (tensor.untyped_storage() for tensor in dense)}

    def _free(self, size: int) -> None:
        self.now -= size
