"""Puts our names into BasicSR's registries. The start-up hook calls this right after BasicSR is imported."""

from importlib import import_module
from typing import Any

from udbm_plugin.archs import ARCHS
from udbm_plugin.toolbox.datasets import AiODataset
from udbm_plugin.toolbox.losses import PSNRLoss
from udbm_plugin.toolbox.metrics import METRICS


def register() -> None:
    from basicsr.utils import registry

    offer(registry.ARCH_REGISTRY, *ARCHS.values())
    offer(registry.DATASET_REGISTRY, AiODataset)
    offer(registry.LOSS_REGISTRY, PSNRLoss)
    offer(registry.METRIC_REGISTRY, *METRICS)
    # The models register themselves, because importing their module may be what is importing BasicSR right now.
    import_module("udbm_plugin.toolbox.models")
    import_module("udbm_plugin.toolbox.host").install()


def offer(registry: Any, *items: Any) -> None:
    """Register under names that are free, and give a name up when someone else registers it later.

    Registering a name twice asserts, and projects built on BasicSR often have a NAFNet or a Restormer of their own.
    """
    offered = {item.__name__: item for item in items if item.__name__ not in registry}
    for item in offered.values():
        registry.register(item)
    add = registry._do_register

    def add_or_replace(name: str, item: Any, suffix: str | None = None) -> None:
        if suffix is None and offered.pop(name, None) is not None:
            del registry._obj_map[name]
        add(name, item, suffix)

    registry._do_register = add_or_replace
