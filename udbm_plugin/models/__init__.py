"""The BasicSR models. docs/extending.md shows how to subclass them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from udbm_plugin.models.relaxed_bridge_model import RelaxedBridgeModel
    from udbm_plugin.models.restoration_model import RestorationModel

__all__ = ["RelaxedBridgeModel", "RestorationModel"]


def __getattr__(name: str) -> type:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("udbm_plugin.models.relaxed_bridge_model"), name)


# Importing BasicSR registers the models, and may run a user's module that asks this one for them. So it comes after
# the function above, and before either model's file.
import_module("basicsr")
