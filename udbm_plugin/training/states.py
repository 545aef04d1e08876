"""A run's checkpoints. `training_states/<iter>.state` is written after `models/net_g_<iter>.pth` and vouches for it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from udbm_plugin.errors import UdbmError
from udbm_plugin.files import atomic_write, remove_partial_files, unused
from udbm_plugin.networks.checkpoint import read_checkpoint, read_torch_file
from udbm_plugin.networks.checksums import archive_identity, archive_is_whole
from udbm_plugin.training.progress import Span

FORMAT = 2
logger = logging.getLogger("basicsr")


class DamagedError(UdbmError):
    pass


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @classmethod
    def holding(cls, state: Path) -> "RunFolder":
        return cls(state.absolute().parent.parent)

    def is_same(self, other: "RunFolder") -> bool:
        return self.root.resolve() == other.root.resolve()

    def weights(self, label: int | str) -> Path:
        return self.root / "models" / f"net_g_{label}.pth"

    def state(self, iteration: int) -> Path:
        return self.root / "training_states" / f"{iteration}.state"

    def iterations(self) -> list[int]:
        """Those that have a state, oldest first."""
        return sorted(int(path.stem) for path in self.state(0).parent.glob("*.state") if path.stem.isdecimal())

    def write_state(self, state: dict[str, Any]) -> None:
        identity = archive_identity(self.weights(state["iter"]))
        with atomic_write(self.state(state["iter"])) as file:
            torch.save({**state, "weights": identity, "format": FORMAT}, file)

    def iteration_of(self, label: str) -> int | None:
        """Of `best` or `latest`, if the file is there and says."""
        try:
            spec = read_checkpoint(self.weights(label), lazy=True).spec
        except UdbmError:
            return None
        return spec.iteration if spec else None

    def prune(self, keep: int) -> None:
        """Delete all but the last `keep` checkpoints."""
        for iteration in self.iterations()[:-keep]:
            self.weights(iteration).unlink(missing_ok=True)
            self.state(iteration).unlink()

    def tidy(self, resumed: int) -> None:
        """Delete half-written files, and set later checkpoints aside so that --auto_resume does not return to them."""
        aside = unused(self.root / "superseded")
        later = [iteration for iteration in self.iterations() if iteration > resumed]
        # A file that does not say when it was saved is taken to be as new as the newest state.
        named = [label for label in ("best", "latest") if (self.iteration_of(label) or max([0, *later])) > resumed]
        for path in (*map(self.state, later), *map(self.weights, later), *map(self.weights, named)):
            if path.exists():
                (aside / path.parent.name).mkdir(parents=True, exist_ok=True)
                path.rename(aside / path.parent.name / path.name)
        for folder in (self.root, self.state(0).parent, self.weights(0).parent):
            remove_partial_files(folder)


@dataclass(frozen=True)
class Resumption:
    state: dict[str, Any]
    path: Path

    @classmethod
    def peek(cls, path: Path) -> "Resumption":
        """Only the iteration, and no checks."""
        return cls({"iter": read_torch_file(path, lazy=True)["iter"]}, path)

    @property
    def folder(self) -> RunFolder:
        return RunFolder.holding(self.path)

    @property
    def weights(self) -> Path:
        return self.folder.weights(self.state["iter"])


def _verify(path: Path) -> None:
    try:
        whole = archive_is_whole(path)
    except PermissionError as error:
        raise UdbmError(f"Cannot read {path}: {error.strerror}. Check its rights.") from error
    if not whole:
        raise DamagedError(f"{path} is {'damaged' if path.exists() else 'missing'}.")


def read_state(path: Path, ours: bool) -> Resumption:
    weights = UdbmError(
        f"{path} holds weights, not a training state. To resume, give a .state file from `training_states`. "
        "To start from these weights, give them as path.pretrain_network_g."
    )
    if path.suffix.lower() == ".safetensors":
        raise weights
    if path.is_dir():
        raise UdbmError(f"{path} is a folder. Give one of its .state files, or use --auto_resume.")
    _verify(path)
    state = read_torch_file(path)
    if "optimizers" not in state:
        raise weights
    if ours and "format" not in state:
        raise UdbmError(f"{path} is the state of another kind of model. Give this run a new name.")
    if ours and state["format"] > FORMAT:
        raise UdbmError(f"{path} has format {state['format']}. Upgrade udbm_plugin to resume from it.")
    found = Resumption(
        state,
        path,
    )
    _verify(found.weights)
    if "weights" in state and state["weights"] != archive_identity(found.weights):
        raise DamagedError(f"{found.weights} is not the file that {path.name} was saved with.")
    return found


def find_resumption(folder: RunFolder, given: str | None, automatic: bool, ours: bool) -> Resumption | None:
    """With `automatic`, the folder's newest whole checkpoint. Failing that, the state that was given."""
    iterations = folder.iterations() if automatic else []
    for iteration in reversed(iterations):
        try:
            found = read_state(folder.state(iteration), ours)
        except DamagedError as error:
            logger.warning(f"{error} Falling back to the checkpoint before it.")
            continue
        if given:
            logger.warning(f"--auto_resume found a checkpoint, so {given} is not used.")
        return found
    if iterations:
        raise UdbmError(
            f"Every checkpoint in {folder.root} is damaged or incomplete. Restore one from a backup, "
            "or start again without --auto_resume."
        )
    try:
        return read_state(Path(given), ours) if given else None
    except DamagedError as error:
        raise UdbmError(f"{error} Give another path.resume_state, or use --auto_resume.") from error


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew only Adam, and Muon after it."""
    return {"optimizer_kinds": ["Adam", "Muon"][: len(state["optimizers"])], "own_weights": [], **state}


def span_to_resume(state: dict[str, Any], loaded: int, spans: list[Span], global_batch: int) -> Span:
    """The stage that `state` is in, if the options still make it the same run. `loaded` is the weights' iteration."""
    iteration, saved = state["iter"], (state["stage"], state["stage_start"])
    if iteration != loaded:
        raise UdbmError("Give the state's file as path.resume_state before the model is built, to load its weights.")
    if iteration > spans[-1].end:
        raise UdbmError(f"The checkpoint {iteration:,} is past train.total_iter. Raise that, or give a new name.")
    span = next((span for span in spans if span[:2] == saved and iteration <= span.end), None)
    if span is None or state["global_batch"] != global_batch:
        raise UdbmError(
            f"The checkpoint {iteration:,} is in the {saved[0]} stage that began after iteration {saved[1]:,}, with a "
            f"global batch of {state['global_batch']}, but the options differ. "
            "Restore train.estimator_iter and train.global_batch, or start a new run from its weights."
        )
    return span
