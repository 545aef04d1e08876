"""The baselines' official classes, as spandrel carries them."""

from unittest import mock

import torch
from spandrel.architectures.NAFNet import NAFNet

# Importing its extra archs scripts a function of another one, and torch no longer has TorchScript.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    from spandrel_extra_arches.architectures.Restormer import Restormer

__all__ = ["NAFNet", "Restormer"]
