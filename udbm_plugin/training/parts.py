"""`train.parts`: frozen weights, and rates and weight decays chosen by name."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from udbm_plugin.config.schema import Part
from udbm_plugin.errors import UdbmError, suggest


class Parts:
    def __init__(self, module: nn.Module, patterns: Mapping[str, Part]) -> None:
        """Match the patterns against the weights of `module`, and freeze those that are to be."""
        self.settings: dict[nn.Parameter, dict[str, Any]] = {}
        weights = dict(module.named_parameters())
        for pattern, part in patterns.items():
            found = [w for name, w in weights.items() if any(fnmatchcase(name, p) for p in (pattern, f"{pattern}.*"))]
            if not found:
                near = suggest(pattern, {".".join(name.split(".")[:2]) for name in weights})
                raise UdbmError(f"train.parts: no weight is named like '{pattern}'. {near}")
            for weight in found:
                self.settings.setdefault(weight, {}).update(part.model_dump(exclude_none=True))
        frozen = {weight for weight, settings in self.settings.items() if settings.pop("frozen", False)}
        for weight in frozen:
            weight.requires_grad_(False)
        self._frozen_layers = [m for m in module.modules() if (own := set(m.parameters(False))) and own <= frozen]

    def hold_statistics(self) -> None:
        """Keep a frozen batch norm from following the data."""
        for layer in self._frozen_layers:
            layer.training = False

    def groups(self, weights: Mapping[str, nn.Parameter]) -> list[dict[str, Any]]:
        """An optimiser's parameter groups. The one with the optimiser's own settings comes first."""
        groups: dict[tuple[Any, ...], list[tuple[str, nn.Parameter]]] = {(): []}
        for name, weight in weights.items():
            groups.setdefault(tuple(sorted(self.settings.get(weight, {}).items())), []).append((name, weight))
        return [{"params": members, **dict(settings)} for settings, members in groups.items() if members]
