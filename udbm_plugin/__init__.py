"""UDBM, a one-step diffusion bridge for all-in-one image restoration, as a BasicSR plugin."""

# Every Python start-up imports this file for the hook, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from udbm_plugin.errors import UdbmError
    from udbm_plugin.inference.restorer import Restorer

__version__ = "0.2.0.dev0"
__all__ = ["Restorer", "UdbmError"]


def __getattr__(name: str) -> type:
    if name == "Restorer":
        from udbm_plugin.inference.restorer import Restorer

        return Restorer
    if name == "UdbmError":
        from udbm_plugin.errors import UdbmError

        return UdbmError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
