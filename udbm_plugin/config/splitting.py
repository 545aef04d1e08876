"""A validation or test set whose folder is not there takes held-out scenes of the training pairs instead."""

from udbm_plugin.config.schema import CommonOptions
from udbm_plugin.data.options import MixedSet, ScoredSet


def with_splits[OptionsT: CommonOptions](options: OptionsT) -> OptionsT:
    """Settle each `otherwise`. Every training task with those targets gives up the same scenes."""
    datasets, notes = dict(options.datasets), []
    for key, entry in options.scored_sets.items():
        if not isinstance(entry, ScoredSet) or entry.otherwise is None:
            continue
        if any(location.exists() for location in entry.source(entry).locations):
            continue
        held = entry.model_copy(update={**dict(entry.otherwise), "split": "val", "otherwise": None})
        datasets[key], targets = held, held.source(held)
        notes.append(
            f"There is no {entry.dataroot_lq}, so the set {entry.name} is the held-out scenes of {held.dataroot_lq}."
            + " Its scores are fair only for a model whose training held them out too." * ("train" not in datasets)
        )
        if isinstance(train := datasets.get("train"), MixedSet):
            tasks = {
                name: task.model_copy(update={"split": "train"}) if task.source(train).has_targets_of(targets) else task
                for name, task in train.tasks.items()
            }
            datasets["train"] = train.model_copy(update={"tasks": tasks})
    return options.model_copy(update={"datasets": datasets, "notes": options.notes + notes}) if notes else options
