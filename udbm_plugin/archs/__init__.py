"""Networks. They take and give N×C×H×W tensors, and are fastest channels last."""

from udbm_plugin.archs.nafnet import NAFNet, NAFNetLocal
from udbm_plugin.archs.restormer import Restormer
from udbm_plugin.archs.udbm import UDBMArch, UncertaintyArch

ARCHS = {arch.__name__: arch for arch in (UDBMArch, UncertaintyArch, NAFNet, NAFNetLocal, Restormer)}

__all__ = ["ARCHS", "NAFNet", "NAFNetLocal", "Restormer", "UDBMArch", "UncertaintyArch"]
