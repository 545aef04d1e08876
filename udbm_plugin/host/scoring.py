"""`udbm score`: a test file's protocol on a folder of finished results."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from udbm_plugin.config.loading import load_options
from udbm_plugin.config.schema import Options
from udbm_plugin.data.dataset import AiODataset
from udbm_plugin.data.options import ScoredSet
from udbm_plugin.errors import UdbmError, some
from udbm_plugin.evaluation.finished import Align, FinishedResults
from udbm_plugin.evaluation.scores import SCORES_FILE
from udbm_plugin.evaluation.summaries import save_test
from udbm_plugin.evaluation.validator import Validator
from udbm_plugin.files import archive
from udbm_plugin.sections import Opt


def _folders(results: Path, names: list[str]) -> dict[str, Path]:
    """Each set's results are in the subfolder of its name. Those of a lone set may be in the folder itself."""
    if not results.is_dir():
        raise UdbmError(f"{results} is not a folder. Give the one that holds the finished images.")
    inside = {path.name.casefold(): path for path in results.iterdir() if path.is_dir()}
    found = {name: inside[name.casefold()] for name in names if name.casefold() in inside}
    if not found and len(names) != 1:
        raise UdbmError(
            f"{results} needs a subfolder for each set to score, named {some(names, 12)}."
            if names
            else "None of the file's test sets exists. Set data_root with --force_yml."
        )
    return found or {names[0]: results}


def score_results(file: Path, overrides: Sequence[str], results: Path, output: Path, align: Align | None) -> str:
    """Write `output` as test.py would, and return the table. The run is named after that folder."""
    options = load_options(file, overrides, is_train=False)
    if not isinstance(options, Options) or not all(isinstance(s, ScoredSet) for s in options.datasets.values()):
        raise UdbmError(f"{file} must be for one of our models, with AiODataset for every set.")
    if output.exists() and (output.is_file() or (any(output.iterdir()) and not (output / SCORES_FILE).exists())):
        raise UdbmError(f"{output} holds other files. Choose a new folder for the scores.")
    if results.resolve().is_relative_to(output.resolve()):
        raise UdbmError(f"{output} holds the images to score. Choose another folder for the scores.")
    options = options.model_copy(update={"name": output.resolve().name})
    entries = {
        e.name: e.for_model(False) for e in options.datasets.values() if isinstance(e, ScoredSet) and not e.absent
    }
    folders, aligned = _folders(results, list(entries)), 0
    with tempfile.TemporaryDirectory() as scratch:  # so that a refusal leaves earlier scores in place
        validator = Validator(options, Path(scratch, "scores"), strict=True)
        validator.absent |= entries.keys() - folders.keys()
        for name, folder in folders.items():
            dataset = AiODataset(Opt(entries[name]))
            stand_in = FinishedResults(dataset.source, list(dataset.rows), folder, align)
            validator.score(dataset, stand_in, None, lambda: False)
            aligned += stand_in.aligned
        notes = ["Scored from finished images."]
        notes += [f"{aligned:,} were of another size, so only the shared part counts, aligned {align}."] * bool(aligned)
        table = save_test(validator.all_sets() or [], validator, {"path": str(results.resolve())}, {}, *notes)
        archive(output)
        shutil.copytree(validator.folder, output, dirs_exist_ok=True)
    return table
