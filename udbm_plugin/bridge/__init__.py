"""The bridge's maths on tensors in [-1, 1]: no networks, no files."""

from udbm_plugin.bridge.sampler import sample
from udbm_plugin.bridge.schedules import Coefficients, Schedule, build_schedule, time_input

__all__ = ["Coefficients", "Schedule", "build_schedule", "sample", "time_input"]
