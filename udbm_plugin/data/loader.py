"""The training loader. A run is one epoch of sample counters, which starts wherever the run was resumed."""

import atexit
import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from udbm_plugin.data.batches import Batches, phase_at
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.images import to_unit_range
from udbm_plugin.data.mix import Passes
from udbm_plugin.data.options import Loading, Mixup
from udbm_plugin.data.randomness import rng_for, seed_for, seed_global_generators
from udbm_plugin.errors import UdbmError
from udbm_plugin.extensions import load_extensions

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
STOP_SIGNALS = [number for number in signal.Signals if number.name in _STOP_NAMES]


_SIDES = ("lq", "gt")


def _gives_arrays(dataset: Dataset) -> bool:
    """H×W×3 bytes are a quarter of the size of floats on their way to the device."""
    return type(dataset).__getitem__ is AiODataset.__getitem__


@dataclass
class _Iterations(Dataset):
    """An item is a whole batch, or the error that it met: torch would bury that in a worker's traceback."""

    dataset: Any
    phases: Sequence[Batches]
    seed: int
    gt_size: int
    mixup: Mixup | None

    def __post_init__(self) -> None:
        if not len(self.dataset):
            raise UdbmError(f"The training set {type(self.dataset).__name__} is empty. Check its paths.")
        self.passes = Passes(len(self.dataset), self.seed, "order")

    def __getitem__(self, iteration: int) -> Any:
        try:
            samples = self._samples(iteration)
        except UdbmError as error:
            return error
        if _gives_arrays(self.dataset) and any(s[side].dtype != np.uint8 for s in samples for side in _SIDES):
            samples = [sample | {side: to_unit_range(sample[side]) for side in _SIDES} for sample in samples]
        return default_collate(samples)

    def _samples(self, iteration: int) -> list[Any]:
        """With mixup, partners come from the global batch, so that it stays the same on any number of ranks."""
        batches = phase_at(self.phases, iteration)
        sample = cache(lambda counter: self._sample(counter, batches.crop))
        samples = list(map(sample, batches.counters(iteration)))
        rng = rng_for(self.seed, "mixup", iteration)
        if self.mixup is None or rng.random() >= self.mixup.share:
            return samples
        weight, order = float(rng.beta(self.mixup.beta, self.mixup.beta)), rng.permutation(batches.size)
        partners = map(sample, batches.counters(iteration, order[batches.slots].tolist()))
        unit: Any = to_unit_range if _gives_arrays(self.dataset) else torch.as_tensor
        return [
            first | {side: weight * unit(first[side]) + (1 - weight) * unit(second[side]) for side in _SIDES}
            for first, second in zip(samples, partners, strict=True)
        ]

    def _sample(self, counter: int, crop: int) -> Any:
        """Any dataset is a pure function of the counter, once the global generators that it draws from are seeded."""
        seed_global_generators(seed_for(self.seed, "sample", counter))
        dataset = self.dataset
        if isinstance(dataset, AiODataset) and dataset.mix is not None:
            dataset.mix.crop = replace(dataset.mix.crop, size=crop)
            return dataset.read(counter) if _gives_arrays(dataset) else dataset[counter]
        sample = dataset[self.passes[counter]]
        if crop == self.gt_size:
            return sample
        top, left = (np.random.randint(max(side - crop, 0) + 1) for side in sample["gt"].shape[-2:])
        return sample | {side: sample[side][..., top : top + crop, left : left + crop] for side in _SIDES}


def _start_method() -> str | None:
    """Linux's default is a fork server, whose workers each import torch and hold their own copy of the dataset."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return "fork" if sys.platform == "linux" and chosen != "spawn" else chosen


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
        phases: Sequence[Batches],
        mixup: Mixup | None,
        iterations: Iterable[int],
        seed: int,
        device: torch.device,
        channels_last: bool,
    ) -> None:
        """Our models are fastest `channels_last`, but another model may `view` its images."""
        self.dataset, self.device, self.channels_last = dataset, device, channels_last
        warnings.filterwarnings("once", "This DataLoader will create")  # torch says it from two places
        self.iterations = iterations
        self._loader = partial(
            DataLoader,
            _Iterations(dataset, phases, seed, options.gt_size, mixup),
            batch_size=None,
            num_workers=options.num_worker_per_gpu,
            pin_memory=options.pin_memory and device.type == "cuda",
            multiprocessing_context=_start_method() if options.num_worker_per_gpu else None,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),
        )

    def set_epoch(self, epoch: int) -> None:
        """BasicSR calls this on its sampler."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.batches_of(self.iterations)

    def batches_of(self, iterations: Iterable[int]) -> Iterator[dict[str, Any]]:
        """Lazy, because BasicSR's prefetcher asks for two iterators and drops the first."""
        batches: Any = iter(self._loader(sampler=iterations))
        stop = getattr(batches, "_shutdown_workers", lambda: None)
        atexit.register(stop)  # before multiprocessing's exit handler, which would wait for ever on its SIGTERM
        try:
            for batch in _watched(batches):
                if isinstance(batch, UdbmError):
                    raise batch
                for side in _SIDES if _gives_arrays(self.dataset) else ():
                    images = batch[side].to(self.device, non_blocking=True).permute(0, 3, 1, 2)
                    images = images if self.channels_last else images.contiguous()
                    batch[side] = images if images.is_floating_point() else images / 255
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
