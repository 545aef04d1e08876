"""Noticing that a network has changed since the engine copied it, or a CUDA graph recorded it."""

from collections.abc import Callable
from itertools import chain
from operator import attrgetter, is_

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from udbm_plugin.archs.layers import is_plain

_VERSION = attrgetter("_version")


class Snapshot:
    """This is asked before every pass, about a thousand layers, so it loops with `map` and not in Python."""

    def __init__(self, network: nn.Module, mark: Callable[[Tensor], object] = _VERSION) -> None:
        """`mark` is what must stay the same of each weight. By default it changes whenever that is written to."""
        self.mark = mark
        self.layers = list(network.modules())
        self.attributes = list(map(vars, self.layers))
        self.tables = [t.values() for layer in self.layers for t in (layer._modules, layer._parameters) if t]
        self.weights = [weight for weight in network.parameters() if not weight.is_inference()]
        self.members, self.state = list(chain.from_iterable(self.tables)), self._state()
        self.hooks_seen: int | None = None

    def _state(self) -> tuple[object, ...]:
        sizes = sum(map(len, self.attributes)), sum(map(len, self.tables))
        return sizes, list(map(type, self.layers)), list(map(self.mark, self.weights))

    def is_current(self) -> bool:
        """Whether no layer has a hook, and no layer, method, weight or mark has changed."""
        if self.hooks_seen != RemovableHandle.next_id:  # every new hook, anywhere, counts that up
            if not all(is_plain(layer, type(layer)) for layer in self.layers):
                return False
            self.hooks_seen = RemovableHandle.next_id
        return self._state() == self.state and all(map(is_, chain.from_iterable(self.tables), self.members))
