"""Laying `train.phases` over a run's stages."""

from collections.abc import Sequence

from udbm_plugin.config.schema import Training
from udbm_plugin.data.batches import Batches
from udbm_plugin.data.options import Loading, Phase
from udbm_plugin.training.progress import Span


def plan_phases(train: Training, data: Loading, spans: Sequence[Span], rank: int, ranks: int) -> list[Batches]:
    """Without `train.phases`, each stage is one phase."""
    planned: list[Batches] = []
    phases, samples = train.phases or [Phase(iters=train.total_iter)], 0
    for _, start, stage_end in spans:
        for number, phase in enumerate(phases, 1):
            end = stage_end if number == len(phases) else min(start + phase.iters, stage_end)
            part = phase.batch_size_per_gpu or data.batch_size_per_gpu
            size = phase.global_batch or train.global_batch or part * ranks
            if end > start:
                planned.append(Batches(size, rank, ranks, phase.gt_size or data.gt_size, part, start, end, samples))
            start, samples = end, samples + (end - start) * size
    return planned
