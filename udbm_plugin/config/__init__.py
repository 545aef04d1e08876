"""Options files: reading them safely, and checking them against one schema."""

from udbm_plugin.config.opt import load_opt
from udbm_plugin.config.schema import Training

__all__ = ["Training", "load_opt"]
