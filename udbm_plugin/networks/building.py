"""Building any registered arch, and calling it whatever its needs for padding and time."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udbm_plugin.archs import ARCHS, Restormer, UDBMArch
from udbm_plugin.archs.layers import cropped
from udbm_plugin.archs.unet import UNet
from udbm_plugin.errors import UdbmError
from udbm_plugin.registries import lookup, registered
from udbm_plugin.signatures import defaults, require_arguments

Run = Callable[[nn.Module, Tensor, Tensor | None], Tensor]
"""Applies a network to an input and a time. Training, inference and export each bring their own."""


def find_arch(name: str) -> Callable[..., nn.Module]:
    """BasicSR's class of that name if BasicSR is in use, else ours. Only a foreign name imports BasicSR."""
    return lookup("arch", name, ARCHS) or ARCHS.get(name) or registered("arch", name)


def derives_from(name: str, arch: type) -> bool:
    return arch in getattr(find_arch(name), "__mro__", ())


def is_ours(network: nn.Module) -> bool:
    return type(network) in ARCHS.values()


def network_settings(options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the defaults of our archs and their subclasses filled in."""
    known = derives_from(options["type"], UNet) or derives_from(options["type"], Restormer)
    return defaults(find_arch(options["type"])) | options if known else options


def build_network(options: dict[str, Any], in_channels: int, out_channels: int = 3) -> nn.Module:
    """Build `options["type"]`, and check that it maps `in_channels` to `out_channels` at the same size."""
    arguments = dict(options)
    name, multiple = arguments.pop("type"), arguments.pop("pad_multiple", None)
    arch = find_arch(name)
    if multiple is not None and (type(multiple) is not int or not 1 <= multiple <= 1024):
        raise UdbmError(f"pad_multiple must be a whole number from 1 to 1024, not {multiple!r}.")
    try:
        require_arguments(arch, arguments)
        network = arch(**arguments)
    except (TypeError, ValueError, IndexError, AssertionError, RuntimeError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UdbmError(f"Cannot build {name} from {arguments}: {cause}. Correct its settings.") from error
    if is_ours(network):
        convs = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
        found = (convs[0].in_channels, convs[-1].out_channels)
        if found != (in_channels, out_channels):
            raise UdbmError(
                f"Here {name} must map {in_channels} channels to {out_channels}, not {found[0]} to {found[1]}. "
                "Correct its settings."
            )
        return network.to(memory_format=torch.channels_last)
    network.pad_multiple = multiple or _probe_multiple(network, in_channels, out_channels)  # type: ignore[assignment]
    return network.to(memory_format=torch.channels_last) if isinstance(network, UNet) else network


def _probe_multiple(network: nn.Module, in_channels: int, out_channels: int) -> int:
    """The smallest likely multiple that the network accepts as a side, found by trying odd multiples of it."""
    window = getattr(network, "window_size", None) or next(
        (m.window_size for m in network.modules() if isinstance(getattr(m, "window_size", None), int)), 1
    )
    problem = ""
    network.eval()
    for multiple in (window * 2**power for power in range(7)):
        side = multiple * (32 // multiple | 1)
        try:
            with torch.no_grad():
                probe = torch.zeros(1, in_channels, side, side)
                output = network(probe, *_time_arguments(network, torch.zeros(1)))
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            problem = f"it fails with: {error}"
            continue
        if isinstance(output, Tensor) and output.shape == (1, out_channels, side, side):
            return multiple
        problem = f"it maps {tuple(probe.shape)} to {tuple(output.shape) if isinstance(output, Tensor) else 'a list'}"
    raise UdbmError(
        f"Here {type(network).__name__} must map {in_channels} channels to {out_channels} at the same size, "
        f"but {problem}. Set its channel counts, and its scale to 1."
    )


def _time_arguments(network: nn.Module, time: Tensor | None) -> tuple[Tensor, ...]:
    """(time,) for a UDBMArch, or if the second parameter of `forward` is required or is named like a time."""
    second = list(inspect.signature(network.forward).parameters.values())[1:2]
    wanted = isinstance(network, UDBMArch) or any(
        p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        and (p.default is p.empty or p.name == "t" or p.name.startswith("time"))
        for p in second
    )
    return (time,) if wanted and time is not None else ()


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """At the bottom and right, by reflection if the image is large enough."""
    if multiple <= 1:
        return x
    height, width = x.shape[2:]
    bottom, right = -height % multiple, -width % multiple
    return F.pad(x, (0, right, 0, bottom), "reflect" if bottom < height and right < width else "replicate")


def call(network: nn.Module, x: Tensor, time: Tensor | None, wrapper: Callable[..., Tensor] | None = None) -> Tensor:
    """The plain `Run`. `wrapper` stands in for the network once it is compiled."""
    padded = pad_to_multiple(x, getattr(network, "pad_multiple", 1))
    times = (t.to(x.device) for t in _time_arguments(network, time))
    output = (network if wrapper is None else wrapper)(padded, *times)
    return cropped(output, x).to(x.dtype)
