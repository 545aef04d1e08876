"""Published figures: the sizes of the public sets, and the PSNR of the UDBM paper's Table 1."""

from collections.abc import Sequence

from udbm_plugin.data.sources import SourceSpec
from udbm_plugin.errors import UdbmError
from udbm_plugin.evaluation.scores import Row, RunScores, SetScores, by_task

_CDD11 = {"low", "haze", "rain", "snow"}  # whose mixtures are joined by _
# By the end of the path of a set's inputs.
_COUNTS: dict[str, tuple[int, ...]] = {
    "OTS_ALPHA/haze/OTS": (313_950, 72_135),
    "SOTS/outdoor/hazy": (500,),
    "LOL/train/low": (485,),
    "LOL/test/low": (15,),
    "syn_rain/train/input": (13_712,),
    "Test100/input": (98, 100),
    "Rain100H/input": (100,),
    "Rain100L/input": (100,),
    "Test1200/input": (1_200,),
    "Test2800/input": (2_800,),
    "train/Snow100K-L/synthetic": (50_000,),
    "test/Snow100K-S/synthetic": (16_611,),
    "test/Snow100K-L/synthetic": (16_801,),
    "Deblur/train/input": (2_103,),
    "GoPro/input": (1_111,),
    "HIDE/input": (2_025,),
    "RealBlur_J/input": (980,),
    "RealBlur_R/input": (980,),
    "BSD68": (68,),
    "Train/Denoise": (5_144,),
    "Train/Derain/rainy": (200,),
    "Train/Dehaze/synthetic": (72_135,),
    "Train/Deblur/blur": (2_103,),
    "Train/Enhance/low": (485,),
    "test/dehaze/input": (500,),
    "enhance/lol/input": (15,),
}
_CDD11_COUNTS = {"train/clear": (1_183,), "test/clear": (200,), "cd11/clear": (200,)}

_TASKS: dict[str, dict[str, tuple[int, ...]]] = {
    "rain": {"Test100": (98, 100), "Rain100H": (100,), "Rain100L": (100,), "Test1200": (1_200,), "Test2800": (2_800,)},
    "low_light": {"LOL": (15,)},
    "snow": {"Snow100K-S": (16_611,), "Snow100K-L": (16_801,)},
    "haze": {"SOTS": (500,)},
    "blur": {"GoPro": (1_111,)},
}
TABLE_1 = {
    "Restormer": (27.10, 17.63, 28.61, 22.79, 26.36, 24.50),
    "DiffUIR": (31.03, 25.12, 32.65, 32.94, 29.17, 30.18),
    "HOGformer": (31.63, 25.57, 34.08, 36.60, 29.95, 31.57),
    "UDBM-S": (30.83, 25.40, 32.48, 36.23, 29.11, 30.81),
    "UDBM-M": (31.51, 25.59, 33.17, 37.97, 29.74, 31.60),
    "UDBM-L": (32.06, 26.55, 34.00, 39.88, 30.58, 32.61),
}
"""For each of those tasks, then their mean."""
SOURCE = "Published columns are copied from Table 1 of Tu et al., ICML 2026 (arXiv 2601.21592), not measured here."


def published_counts(spec: SourceSpec) -> tuple[int, ...]:
    inputs, targets = (spec.locations[side].folder for side in (0, -1))
    for counts, path in ((_COUNTS, inputs), (_CDD11_COUNTS if set(inputs.name.split("_")) <= _CDD11 else {}, targets)):
        for end, found in counts.items():
            if f"/{path.as_posix()}".casefold().endswith(f"/{end}".casefold()):
                return found
    return ()


def _is_whole(task: str, sets: Sequence[SetScores]) -> bool:
    counts = _TASKS.get(task, {})
    return counts.keys() == {scores.name for scores in sets} and all(
        len(scores.images) in counts[scores.name] and not scores.recipe for scores in sets
    )


def table_1_column(row: Row) -> int | None:
    """Where Table 1 has this row's value. None unless its sets are exactly the paper's, and complete."""
    tasks = by_task(row.sets)
    if not all(_is_whole(task, sets) for task, sets in tasks.items()):
        return None
    return list(_TASKS).index(next(iter(tasks))) if len(tasks) == 1 else -1 if len(tasks) == len(_TASKS) else None


def table_1_metric(run: RunScores) -> str:
    for name, settings in run.metrics.items():
        if settings == {"type": "udbm_psnr", "color": "y", "better": "higher"}:
            return name
    raise UdbmError("Table 1 is luma PSNR on rounded results, which these runs lack. Score with udbm_aio_test.yml.")
