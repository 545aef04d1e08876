"""Reading and writing weights. Reading never runs code.

A `.pth` file is BasicSR's dict of `params` and `params_ema`, with the model's description as JSON under `udbm`.
A `.safetensors` file holds one set of weights, with the same JSON and a checksum in its metadata.
"""

import os
import pickle
import zipfile
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from udbm_plugin.archs import NAFNet, Restormer
from udbm_plugin.errors import UdbmError, some
from udbm_plugin.files import atomic_write, model_path, write_bytes
from udbm_plugin.networks.checksums import archive_is_whole, checksum
from udbm_plugin.networks.pipeline import Pipeline, build_pipeline
from udbm_plugin.networks.spec import ModelSpec

Weights = dict[str, Tensor]
ParamKey = Literal["params", "params_ema"]
_OLD_FORMAT = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
SPEC_KEY, SUM_KEY = "udbm", "udbm_checksum"
TLC_ADVICE = (
    "These look like NAFNet's official GoPro weights, whose published scores use test-time local pooling (TLC)."
)


class _WithoutRandomWeights(TorchFunctionMode):
    """Drawing and rearranging weights that are about to be replaced takes longer than loading them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.init.kaiming_uniform_ and isinstance(kwargs["tensor"], nn.Parameter):
            return kwargs["tensor"]
        if func is Tensor.to and isinstance(args[0], nn.Parameter) and kwargs.keys() == {"memory_format"}:
            return torch.empty_like(args[0], **kwargs)
        return func(*args, **kwargs)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    spec: ModelSpec | None
    """None if the file does not describe itself and is not an official NAFNet or Restormer."""
    weights: Weights
    key: str
    """Which of the file's sets of weights this is."""
    known_sum: str | None = None

    @property
    def wants_tlc(self) -> bool:
        """Whether it has the shape of NAFNet's deblurring models, and no run of ours wrote it."""
        network = self.spec.network_g if self.spec and self.spec.iteration is None else {}
        return network.get("type") == "NAFNet" and list(network.get("enc_blk_nums", ())) == [1, 1, 1, 28]

    def identity(self) -> str:
        """Equal for equal models, wherever their files are."""
        return self.known_sum or checksum(self.weights, self.spec.to_json() if self.spec else "")

    def load_into(self, module: nn.Module, prefix: str = "") -> None:
        """Load strictly the weights whose names start with `prefix`."""
        found = {name.removeprefix(prefix): value for name, value in self.weights.items() if name.startswith(prefix)}
        wanted = module.state_dict()
        problems = {
            "missing": [name for name in wanted if name not in found],
            "unexpected": [name for name in found if name not in wanted],
            "other shapes": [
                f"{name} is {tuple(value.shape)}, not {tuple(wanted[name].shape)}"
                for name, value in found.items()
                if name in wanted and value.shape != wanted[name].shape
            ],
        }
        if any(problems.values()):
            details = "; ".join(f"{kind}: {some(names, 2)}" for kind, names in problems.items() if names)
            raise UdbmError(
                f"The weights in {self.path} do not fit the network ({details}). "
                "Give the weights of this network, or set the network to the one that they were trained with."
            )
        module.load_state_dict(found)

    def require_spec(self) -> ModelSpec:
        if self.spec is None:
            raise UdbmError(
                f"{self.path} does not say which network it holds, and it is not a NAFNet or a Restormer. "
                "Give a checkpoint that udbm_plugin wrote, or name the network as network_g in an options file."
            )
        return self.spec

    def require_tester(self, models: Container[str] = ()) -> None:
        """Refuse weights that only a model other than `models` can run as its validation did."""
        if self.spec is not None and (name := self.spec.tested_by) and name not in models:
            raise UdbmError(
                f"{self.path} was trained by {name} from the module {self.spec.modules.get(name)}, which changes "
                f"inference in its own methods. Only test.py with model_type: {name} follows that. To use it "
                "everywhere, move the change into the model's Pipeline or an arch."
            )

    def pipeline(self) -> Pipeline:
        self.require_tester()
        with _WithoutRandomWeights():
            pipeline = build_pipeline(self.require_spec(), self.path.stat().st_size)
        self.load_into(pipeline.stored)
        return pipeline


def read_torch_file(path: Path, lazy: bool = False) -> dict[str, Any]:
    """A dict of tensors and plain values, on the CPU. `lazy` leaves the tensors unread and unchecked."""
    require_file(path)
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            old = _OLD_FORMAT in file.read(32)
        raise _outdated(path) if old else _damaged(path)
    if not lazy and not archive_is_whole(path):
        raise _damaged(path)
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=lazy)
    except Exception as error:  # damage shows up as nearly any exception
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise UdbmError(
                f"{path} holds Python objects, and loading those could run code, so it is refused. "
                "Ask its author for a plain state dict or a safetensors file."
            ) from error
        raise _damaged(path) from error
    if not isinstance(content, dict):
        raise UdbmError(f"{path} holds a {type(content).__name__}, not weights. Give a model checkpoint.")
    return content


def require_file(path: Path) -> None:
    if not os.path.isfile(path):
        what = "is a folder" if os.path.isdir(path) else "does not exist"
        raise UdbmError(
            f"{path} {what}. Give the path of a weights file, such as experiments/NAME/models/net_g_latest.pth "
            "or the output of `udbm convert`."
        )
    if not os.access(path, os.R_OK):
        raise UdbmError(f"Cannot read {path}. Check its rights.")


def _outdated(path: Path) -> UdbmError:
    return UdbmError(
        f"{path} is in torch's format from before 1.6, which torch can no longer read without running code. If you "
        "trust it, save it again with `torch.save(torch.load(OLD, 'cpu', weights_only=False), NEW)`."
    )


def _damaged(path: Path) -> UdbmError:
    return UdbmError(f"{path} is truncated, damaged or not a weights file. Download or copy it again.")


def _read_safetensors(path: Path, lazy: bool) -> tuple[Weights, dict[str, str]]:
    from safetensors import SafetensorError, safe_open

    require_file(path)
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            weights, metadata = {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except SafetensorError as error:
        raise _damaged(path) from error
    if not lazy and SUM_KEY in metadata and checksum(weights, metadata.get(SPEC_KEY, "")) != metadata[SUM_KEY]:
        raise _damaged(path)
    return weights, metadata


def read_checkpoint(path: str | Path, key: ParamKey | None = None, lazy: bool = False) -> Checkpoint:
    """Read `key` from a file. By default that is the EMA weights, or the only weights if it has one set."""
    path = model_path(path)
    if path.suffix.lower() == ".safetensors":
        sets: dict[str, Any] = {}
        sets["weights"], metadata = _read_safetensors(path, lazy)
        description, known_sum = metadata.get(SPEC_KEY), metadata.get(SUM_KEY)
    else:
        content, known_sum = read_torch_file(path, lazy), None
        if "optimizers" in content:
            raise UdbmError(f"{path} is a training state, not weights. Give the net_g_*.pth file in `models` instead.")
        if {"model", "ema"} <= content.keys():
            raise UdbmError(f"{path} is one of the UDBM authors' two files. Run `udbm convert` on the pair first.")
        sets = {name: content[name] for name in ("params_ema", "params") if name in content}
        sets, description = sets or {"weights": content.get("state_dict", content)}, content.get(SPEC_KEY)
    if key is not None and key not in sets and "weights" not in sets:
        raise UdbmError(f"{path} has no '{key}', only '{next(iter(sets))}'. Ask for that, or leave the choice out.")
    chosen = key if key is not None and key in sets else next(iter(sets))
    weights = sets[chosen]
    if not isinstance(weights, dict) or not weights or not all(isinstance(v, Tensor) for v in weights.values()):
        raise UdbmError(f"{path} holds no network weights. Give a checkpoint of UDBM or of a BasicSR model.")
    weights = {str(name).removeprefix("module."): value for name, value in weights.items()}
    try:
        spec = _infer_spec(weights) if description is None else ModelSpec.from_json(description)
    except UdbmError as error:
        raise UdbmError(f"Cannot read {path}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(path) from error
    return Checkpoint(path, spec, weights, chosen, known_sum)


def _infer_spec(weights: Weights) -> ModelSpec | None:
    for arch in (NAFNet, Restormer):
        if arguments := arch.recognize(weights):
            return ModelSpec({"type": arch.__name__, **arguments}, stage="network")
    return None


def weights_of(pipeline: Pipeline) -> Weights:
    return {name: value.cpu().contiguous() for name, value in pipeline.stored.state_dict().items()}


def write_checkpoint(path: Path, spec: ModelSpec, params: Weights, params_ema: Weights | None = None) -> None:
    """Write atomically, in the format that the suffix names. A safetensors file gets the EMA weights if given."""
    if path.suffix.lower() == ".safetensors":
        from safetensors.torch import save

        weights, description = params_ema or params, spec.to_json()
        write_bytes(path, save(weights, {SPEC_KEY: description, SUM_KEY: checksum(weights, description)}))
        return
    with atomic_write(path) as file:
        torch.save(
            {"params": params, **({"params_ema": params_ema} if params_ema else {}), SPEC_KEY: spec.to_json()}, file
        )
