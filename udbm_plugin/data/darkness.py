"""How dark a photo must be to be equalised, for a model whose own equalised inputs were not as dark as LOL's."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from udbm_plugin.data.equalize import DARK, Brightness, brightness
from udbm_plugin.data.images import to_tensor
from udbm_plugin.data.options import MixedSet, TaskOptions
from udbm_plugin.data.randomness import spread
from udbm_plugin.data.sources import Source
from udbm_plugin.errors import UdbmError

_SAMPLES = 40
_MARGIN = 1.25


def _measure(tasks: Iterable[TaskOptions], train: MixedSet) -> list[Brightness]:
    """A sample of the inputs before any equalisation. Bad data is reported when the dataset is built."""
    found = []
    for task in tasks:
        with suppress(UdbmError):
            source = Source(replace(task.source(train), equalize=False))
            for row in spread(len(source), _SAMPLES):
                with suppress(UdbmError):
                    found.append(brightness(to_tensor(source.whole(row).lq)))
    return found


def _share_under(limits: Brightness, images: list[Brightness]) -> float:
    return sum(mean < limits.mean and top <= limits.highlight for mean, top in images) / max(len(images), 1)


def fit_limits(train: MixedSet) -> Brightness | None:
    """The limits that best tell the inputs that training equalises from the others.

    None if the usual ones do, or if none can: equalising a photo by mistake is the worse error.
    """
    equalized = _measure((task for task in train.tasks.values() if task.equalize), train)
    if not equalized or _share_under(DARK, equalized) >= 0.85:
        return None
    plain = _measure((task for task in train.tasks.values() if not task.equalize), train)
    widest = Brightness(*(max(_MARGIN * max(values), usual) for usual, *values in zip(DARK, *equalized, strict=True)))
    means = sorted({image.mean for image in equalized + plain if image.mean < widest.mean})
    candidates = [widest, *(widest._replace(mean=(a + b) / 2) for a, b in pairwise(means))]
    gains = {limits: _share_under(limits, equalized) - _share_under(limits, plain) for limits in candidates}
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > 0.5 else None
