"""The training loader. A run is one epoch of sample counters, which starts wherever the run was resumed."""

import atexit
import signal
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.mix import Passes
from udbm_plugin.data.options import Loading
from udbm_plugin.data.randomness import seed_for, seed_global_generators
from udbm_plugin.errors import UdbmError
from udbm_plugin.extensions import load_extensions

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = [number for number in signal.Signals if number.name in _STOP_NAMES]


@dataclass(frozen=True)
class Batches:
    """Which samples make up each iteration, and which of them fall to this rank."""

    size: int
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        if self.size < self.world_size:
            raise UdbmError(f"train.global_batch is {self.size}, too few for {self.world_size} processes. Raise it.")

    @property
    def slots(self) -> range:
        return range(self.rank, self.size, self.world_size)

    def holding(self, samples: int) -> "Batches":
        """Itself, unless a script or a subclass has fed this rank another number of samples."""
        return self if samples == len(self.slots) else replace(self, size=samples * self.world_size)

    def counters(self, iteration: int) -> list[int]:
        return [(iteration - 1) * self.size + slot for slot in self.slots]


class Counted(Dataset):
    """Makes any dataset a pure function of the sample counter, by seeding the global generators that it draws from."""

    def __init__(self, dataset: Any, seed: int) -> None:
        if not len(dataset):
            raise UdbmError(f"The training set {type(dataset).__name__} is empty. Check its paths.")
        self.dataset, self.seed, self.passes = dataset, seed, Passes(len(dataset), seed, "order")

    def __getitem__(self, counter: int) -> Any:
        seed_global_generators(seed_for(self.seed, "sample", counter))
        if not isinstance(self.dataset, AiODataset):
            return self.dataset[self.passes[counter]]
        # Bytes are a quarter of the size on their way to the device.
        return self.dataset.read(counter) if _gives_bytes(self.dataset) else self.dataset[counter]


def _gives_bytes(dataset: Dataset) -> bool:
    return type(dataset).__getitem__ is AiODataset.__getitem__


@dataclass
class _Iterations(Dataset):
    """An item is a whole batch, or the error that it met: torch would bury that in a worker's traceback."""

    samples: Dataset
    batches: Batches

    def __getitem__(self, iteration: int) -> Any:
        try:
            return default_collate([self.samples[counter] for counter in self.batches.counters(iteration)])
        except UdbmError as error:
            return error


def _start_worker(_: int) -> None:
    load_extensions()
    cv2.setNumThreads(0)
    # Terminals and schedulers signal every process of a job. Workers must outlive that while the main one saves.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class TrainLoader:
    """Stands in for both BasicSR's loader and its sampler. Images come as N×3×H×W floats."""

    def __init__(
        self,
        dataset: Dataset,
        options: Loading,
        batches: Batches,
        iterations: range,
        seed: int,
        device: torch.device,
        channels_last: bool,
    ) -> None:
        """Our models are fastest `channels_last`, but another model may `view` its images."""
        self.dataset, self.device, self.channels_last = dataset, device, channels_last
        warnings.filterwarnings("once", "This DataLoader will create")  # torch says it from two places
        self.loader = DataLoader(
            _Iterations(Counted(dataset, seed), batches),
            batch_size=None,
            sampler=iterations,
            num_workers=options.num_worker_per_gpu,
            pin_memory=options.pin_memory and device.type == "cuda",
            worker_init_fn=_start_worker,
            generator=torch.Generator(),
        )

    def set_epoch(self, epoch: int) -> None:
        """BasicSR calls this on its sampler."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Lazy, because BasicSR's prefetcher asks for two iterators and drops the first."""
        batches: Any = iter(self.loader)
        stop = getattr(batches, "_shutdown_workers", lambda: None)
        atexit.register(stop)  # before multiprocessing's exit handler, which would wait for ever on its SIGTERM
        try:
            for batch in _watched(batches):
                if isinstance(batch, UdbmError):
                    raise batch
                for side in ("lq", "gt") if _gives_bytes(self.dataset) else ():
                    images = batch[side].to(self.device, non_blocking=True).permute(0, 3, 1, 2)
                    batch[side] = (images if self.channels_last else images.contiguous()) / 255
                yield batch
        finally:
            stop()
            atexit.unregister(stop)


def _watched(batches: Any) -> Iterator[Any]:
    """Report a dead worker between two steps. torch's SIGCHLD handler would raise anywhere, even inside a save."""
    handler = signal.getsignal(signal.SIGCHLD) if hasattr(signal, "SIGCHLD") else None
    if (
        "signal_handling" in getattr(handler, "__module__", "")
        and threading.current_thread() is threading.main_thread()
    ):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        yield from batches
    except (RuntimeError, OSError, EOFError) as error:
        for worker in getattr(batches, "_workers", ()):
            worker.join(0.2)  # its connection may close just before it has ended
            if worker.exitcode:
                raise UdbmError(
                    f"A loader worker ended with status {worker.exitcode}, as when memory or /dev/shm runs out. "
                    "Lower num_worker_per_gpu or cache_mb, then go on with --auto_resume."
                ) from error
        raise
