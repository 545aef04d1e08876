"""Several test runs side by side."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from udbm_plugin.errors import UdbmError, some, suggest
from udbm_plugin.evaluation import tables
from udbm_plugin.evaluation.comparison import comparison_table, gain_table
from udbm_plugin.evaluation.methods import Method, method_of
from udbm_plugin.evaluation.page import page
from udbm_plugin.evaluation.scores import SCORES_FILE, ImageScores, RunScores, SetScores, csv_text, read_scores
from udbm_plugin.files import write_text


def _difference(first: SetScores, second: SetScores) -> str | None:
    """Why these are not scores of the same images."""
    ours, theirs = ({image.name: image for image in scores.images} for scores in (first, second))
    if names := sorted(ours.keys() ^ theirs.keys()):
        return f"only one has {some(names, 3)}"
    if first.recipe != second.recipe:
        return f"{first.recipe} against {second.recipe}"

    def differ(a: ImageScores, b: ImageScores) -> bool:
        if a.digest and b.digest and "degrade" not in first.recipe:
            return a.digest != b.digest
        # Format 1 has no digests, and those of a synthetic set do not cover its inputs. The inputs' scores do.
        shared = a.input.keys() & b.input.keys() if first.equalized == second.equalized else ()
        same_scores = all(math.isclose(a.input[key], b.input[key], rel_tol=2e-3, abs_tol=1e-3) for key in shared)
        return not same_scores or bool(a.digest and b.digest and a.digest != b.digest)

    names = [name for name in ours if differ(ours[name], theirs[name])]
    return f"other pictures are named {some(names, 3)}" if names else None


def _align(runs: list[RunScores]) -> list[RunScores]:
    """Give every run the same list of sets, and refuse scores that cannot be compared."""
    first: dict[str, tuple[RunScores, SetScores]] = {}
    for run in runs:
        if run.metrics != runs[0].metrics:
            raise UdbmError(
                f"{runs[0].name} and {run.name} use different protocols: {json.dumps(runs[0].metrics)} against "
                f"{json.dumps(run.metrics)}. Score them with the same val.metrics."
            )
        for scores in run.sets:
            if scores.name not in first or first[scores.name][1].missing:
                first[scores.name] = run, scores
            owner, other = first[scores.name]
            if not scores.missing and (difference := _difference(other, scores)):
                raise UdbmError(
                    f"{owner.name} and {run.name} were scored on different versions of {scores.name}: {difference}. "
                    "Score them on the same data."
                )
    aligned = []
    for run in runs:
        own = {scores.name: scores for scores in run.sets}
        sets = [
            own.get(name, SetScores(name=name, task="", missing=True)).model_copy(update={"task": scores.task})
            for name, (_, scores) in first.items()
        ]
        aligned.append(run.model_copy(update={"sets": sets}))
    return aligned


def _methods(paths: Sequence[Path], named: Mapping[str, Sequence[Path]]) -> list[Method]:
    given = [*((None, path) for path in paths), *((name, path) for name, group in named.items() for path in group)]
    if not given:
        raise UdbmError("There are no runs to report. Give the results folders that test.py wrote.")
    files = [path / SCORES_FILE if path.is_dir() else path for _, path in given]
    runs = [read_scores(file) for file in files]
    guesses, names = Counter(method_of(run.name) for run in runs), Counter(run.name for run in runs)
    groups = [
        name or (guesses[guess := method_of(run.name)] > 1 and guess)
        for (name, _), run in zip(given, runs, strict=True)
    ]
    for number, (run, group) in enumerate(zip(runs, groups, strict=True), 1):
        if names[run.name] > 1 or (not group and run.name in groups):
            run.name += f" ({number})"
    methods: dict[str, Method] = {}
    for run, group, file in zip(_align(runs), groups, files, strict=True):
        method = methods.setdefault(group or run.name, Method(group or run.name, [], []))
        method.runs.append(run)
        method.folders.append(file.parent)
    for method in methods.values():
        method.require_alike()
    return list(methods.values())


def write_report(
    paths: Sequence[Path],
    output: Path,
    named: Mapping[str, Sequence[Path]] | None = None,
    baseline: str | None = None,
    published: bool = False,
) -> list[tables.Table]:
    """Write report.md, .tex, .csv and .html for results folders or score files. `named` holds methods' seeds."""
    methods = _methods(paths, named or {})
    found, records = [comparison_table(methods, published)], None
    if baseline is not None:
        by_name = {method.name: method for method in methods}
        if baseline not in by_name or len(methods) < 2:
            raise UdbmError(f"The baseline must be one of two or more methods. {suggest(baseline, by_name)}")
        gains, records = gain_table(methods, by_name[baseline])
        found.append(gains)
    html = page(found, methods)
    write_text(output / "report.md", "\n".join(map(tables.as_markdown, found)))
    write_text(output / "report.tex", "\n".join(map(tables.as_latex, found)))
    write_text(output / "report.csv", tables.as_csv(found[0]), "utf-8-sig")
    write_text(output / "report.html", html)
    if records is None:
        (output / "report.gains.csv").unlink(missing_ok=True)  # of an earlier report
    else:
        write_text(output / "report.gains.csv", csv_text(records), "utf-8-sig")
    return found
