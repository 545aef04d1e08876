"""Running inside BasicSR: registration, the checks before a run, and the patches to its scripts."""
