"""Why torch cannot use this machine's NVIDIA card. `python -m udbm_plugin.gpus` prints it.

torch alone does not tell: `device_count` counts cards whose driver is too old, `is_available` is true for a card that
the build has no code for, and a CPU build sees no card at all.
"""

import os
import re
import shutil
import subprocess
import sys

import torch

# The first Linux driver that runs each major version of CUDA.
_DRIVERS = {"11": 450, "12": 525, "13": 580}
_REINSTALL = (
    "(pytorch.org lists the builds; from a checkout: "
    'TORCH="torch torchvision --index-url https://download.pytorch.org/whl/cuXYZ" bash scripts/install.sh).'
)


def gpu_trouble(index: int | None = None) -> str | None:
    """The cause and the remedy, or None if the card works or there is none. `index` defaults to the current card."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")  # the last is Slurm's
    if hidden or torch.version.hip or not (torch.cuda.device_count() or _driver_sees_a_card()):
        return None
    build = f"torch {torch.__version__}"
    if torch.version.cuda is None:
        return f"This machine has an NVIDIA card, but {build} is a CPU build. Install a CUDA build {_REINSTALL}"
    try:
        major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError as error:
        if "too old" not in str(error):
            return f"CUDA does not start: {str(error).splitlines()[0]} Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        driver = _DRIVERS.get(torch.version.cuda.split(".")[0])
        return (
            f"The NVIDIA driver is too old for {build}, which is built for CUDA {torch.version.cuda}. "
            f"Update it{f' to {driver} or later' if driver else ''}, "
            f"or install a build for the CUDA version that nvidia-smi shows, or an older one {_REINSTALL}"
        )
    codes = torch.cuda.get_arch_list()
    if codes and not any(_runs(code, major, minor) for code in codes):
        advice = "CUDA 12.6, which still covers Maxwell to Volta" if (major, minor) < (7, 5) else "a newer CUDA"
        return (
            f"{build} has no code for the {torch.cuda.get_device_name(index)} (sm_{major}{minor}), only for "
            f"{', '.join(codes)}. Install a build for {advice} {_REINSTALL}"
        )
    return None


def _runs(code: str, major: int, minor: int) -> bool:
    """Machine code (`sm_80`) runs on later cards of its generation, and PTX (`compute_80`) on every later card."""
    built = divmod(int(re.sub(r"\D", "", code)), 10)
    return built <= (major, minor) and (code.startswith("compute") or built[0] == major)


def _driver_sees_a_card() -> bool:
    if shutil.which("nvidia-smi") is None:
        return False
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    # A driver that was updated without a reboot lists nothing, and reports the mismatch.
    return "GPU 0:" in listing or "version mismatch" in listing


if __name__ == "__main__":
    if trouble := gpu_trouble():
        print(f"Warning: {trouble}", file=sys.stderr)
