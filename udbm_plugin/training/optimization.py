"""A stage's optimisers. With Adam, AdamW and Muon, nothing here waits for the device."""

from typing import Any

import torch
from torch import Tensor, nn

from udbm_plugin.archs import UDBMArch
from udbm_plugin.config.schema import Optimizer, Training
from udbm_plugin.errors import UdbmError
from udbm_plugin.hardware import choose_dtype
from udbm_plugin.networks.spec import Stage
from udbm_plugin.training.muon import Muon, hidden_matrices
from udbm_plugin.training.parts import Parts
from udbm_plugin.training.rates import LearningRate


def build_optimizers(network: nn.Module, options: Optimizer, parts: Parts, precision: str) -> list[Any]:
    """One of torch's, and after it Muon if that takes some of the weights."""
    trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    taken = set(hidden_matrices(network) if options.type == "Muon" else [])
    rest = parts.groups({name: weight for name, weight in trained.items() if weight not in taken})
    arguments = options.arguments | ({"weight_decay": 0} if options.type == "Muon" else {})
    if issubclass(options.torch_class, torch.optim.Adam):
        arguments["fused"] = True
    try:
        optimizers = [options.torch_class(rest, **arguments)] if rest else []
    except (TypeError, ValueError) as error:
        raise UdbmError(f"Cannot build {options.type} from {options.arguments}: {error}. Correct that.") from error
    if taken:
        matrices = parts.groups({name: weight for name, weight in trained.items() if weight in taken})
        dtype = choose_dtype(precision, next(iter(taken)).device, known_safe=True)
        optimizers.append(Muon(matrices, options.lr, options.weight_decay or 0, dtype))
    return optimizers


def require_trainable(network: nn.Module, stage: Stage, train: Training, parts: Parts) -> None:
    """What would stop a later stage must show before the first."""
    if not build_optimizers(network, train.optimizer_for(stage), parts, train.precision):
        raise UdbmError(f"train.parts freezes all that the {stage} stage trains. Leave that stage out.")
    if isinstance(network, UDBMArch) and train.state_rate < 1 and not hasattr(network, "state_weights"):
        raise UdbmError("train.state_rate needs `intro` to be a convolution. Set it to 1, or override state_weights.")


class Optimization:
    """Steps `optimizers` together: one schedule, one clipped norm, and no step if that is not finite."""

    def __init__(self, network: nn.Module, optimizers: list[Any], rate: LearningRate, train: Training) -> None:
        self.optimizers, self.rate, self.train = optimizers, rate, train
        self.shares = [group["lr"] / rate.base for group in self.groups]
        optimized = [weight for group in self.groups for weight in group["params"]]
        self.weights = list(dict.fromkeys([*(w for w in network.parameters() if w.requires_grad), *optimized]))
        self.own_weights = self.weights[sum(weight.requires_grad for weight in network.parameters()) :]
        """Those that a model's subclass trains beside the network. The state holds them."""
        self.slowed = network.state_weights if isinstance(network, UDBMArch) and train.state_rate < 1 else None

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def kinds(self) -> list[str]:
        """Optimisers of one kind can take over each other's state."""
        return [type(optimizer).__name__.replace("AdamW", "Adam") for optimizer in self.optimizers]

    def set_rate(self, step: int) -> None:
        rate = self.rate.at(step)
        for group, share in zip(self.groups, self.shares, strict=True):
            group["lr"] = share * rate

    def load(self, states: list[dict[str, Any]], kinds: list[str]) -> None:
        """Take the saved optimisers' moments. Their settings stay those of the options."""
        if kinds != self.kinds:
            old, new = (" and ".join(names) for names in (kinds, self.kinds))
            raise UdbmError(f"The optimiser cannot change from {old} to {new} within a stage. Set it as it was.")
        for optimizer, saved in zip(self.optimizers, states, strict=True):
            now = optimizer.state_dict()
            layout = ("params", "param_names", "amsgrad", "centered")
            if len(now["param_groups"]) != len(saved["param_groups"]) or any(
                new.get(key) != old[key]
                for new, old in zip(now["param_groups"], saved["param_groups"], strict=True)
                for key in old.keys() & layout
            ):
                raise UdbmError(
                    "Which weights are frozen or grouped, amsgrad and centered cannot change within a stage. "
                    "Set train.parts and the optimiser as they were, or start a new run from the weights."
                )
            optimizer.load_state_dict({**now, "state": saved["state"]})

    @torch.no_grad()
    def step(self) -> Tensor:
        """Clip and step. Returns 1 if the gradient was not finite and nothing was changed, else 0."""
        norm = nn.utils.get_total_norm([w.grad for w in self.weights if w.grad is not None], foreach=True)
        skipped = (~norm.isfinite()).float()
        excess = None if self.train.grad_clip is None else ((norm + 1e-6) / self.train.grad_clip).clamp(min=1)
        before = None if self.slowed is None else self.slowed.clone()
        for optimizer in self.optimizers:
            _step(optimizer, skipped, excess)
            optimizer.zero_grad()
        if self.slowed is not None and before is not None:
            self.slowed.lerp_(before, 1 - self.train.state_rate)
        torch.autograd.graph.increment_version(self.weights)  # which tells a `Restorer`, and fused Adam omits
        return skipped


def _step(optimizer: Any, skipped: Tensor, excess: Tensor | None) -> None:
    """Divide the gradients by `excess` and step, unless `skipped`."""
    if isinstance(optimizer, Muon) or (optimizer.defaults.get("fused") and "amsgrad" in optimizer.defaults):
        # These read both on the device, as they do for a GradScaler.
        optimizer.found_inf = skipped
        if excess is not None:
            optimizer.grad_scale = excess
        optimizer.step()
    elif not skipped:
        gradients = [w.grad for group in optimizer.param_groups for w in group["params"] if w.grad is not None]
        if excess is not None and gradients:
            torch._foreach_div_(gradients, excess)
        optimizer.step()
