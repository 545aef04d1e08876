"""Noticing that a network has changed since the engine copied it."""

from itertools import chain
from operator import attrgetter, is_

from torch import nn
from torch.utils.hooks import RemovableHandle

from udbm_plugin.archs.layers import is_plain


class Snapshot:
    """This is asked before every pass, about a thousand layers, so it loops with `map` and not in Python."""

    def __init__(self, network: nn.Module) -> None:
        self.layers = list(network.modules())
        self.attributes = list(map(vars, self.layers))
        self.tables = [t.values() for layer in self.layers for t in (layer._modules, layer._parameters) if t]
        self.weights = [weight for weight in network.parameters() if not weight.is_inference()]
        self.members, self.state = list(chain.from_iterable(self.tables)), self._state()
        self.hooks_seen: int | None = None

    def _state(self) -> tuple[object, ...]:
        sizes = sum(map(len, self.attributes)), sum(map(len, self.tables))
        return sizes, list(map(type, self.layers)), list(map(attrgetter("_version"), self.weights))

    def is_current(self) -> bool:
        """Whether no layer has a hook, and no layer, method or weight has been replaced or written to."""
        if self.hooks_seen != RemovableHandle.next_id:  # every new hook, anywhere, counts that up
            if not all(is_plain(layer, type(layer)) for layer in self.layers):
                return False
            self.hooks_seen = RemovableHandle.next_id
        return self._state() == self.state and all(map(is_, chain.from_iterable(self.tables), self.members))
