"""The paper on tensors in [-1, 1]: no networks, no files."""

from udbm_plugin.bridge.algorithms import sample, training_estimate
from udbm_plugin.bridge.schedules import Coefficients, Schedule, build_schedule, register_schedule, time_input

__all__ = [
    "Coefficients",
    "Schedule",
    "build_schedule",
    "register_schedule",
    "sample",
    "time_input",
    "training_estimate",
]
