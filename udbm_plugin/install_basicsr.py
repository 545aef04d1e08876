"""`python -m udbm_plugin.install_basicsr` installs BasicSR's release, which pip alone cannot build since Python 3.13.

Its setup.py reads its version through `exec` and `locals()`, which PEP 667 ended. Only that script is mended, in a
temporary folder: the installed package is BasicSR's own.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

VERSION = "1.4.2"
_MENDS = {
    "locals()['__version__']": repr(VERSION),
    "['cython', 'numpy', 'torch']": "[]",  # the build would download a second torch, and does not use it
}
_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def fetch(folder: Path) -> Path:
    """Through pip, so that its index, proxy and cache apply. It fails at setup.py, and leaves the source unpacked."""
    command = [*_PIP, "download", "--no-deps", "--no-clean", "--no-binary", "basicsr", f"basicsr=={VERSION}"]
    environment = os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run([*command, "-d", folder], env=environment, capture_output=True, text=True, errors="replace")
    for script in folder.glob("pip-download-*/basicsr*/setup.py"):
        return script.parent
    sys.exit(f"{done.stderr}\nError: pip could not fetch BasicSR {VERSION}. Check its index and your connection.")


def install() -> int:
    with tempfile.TemporaryDirectory() as folder:
        script = fetch(Path(folder)) / "setup.py"
        text = script.read_text("utf-8")
        for old, new in _MENDS.items():
            text = text.replace(old, new)
        script.write_text(text, "utf-8")
        # Its dependencies include tb-nightly and opencv-python. We bring what it imports (docs/install.md).
        return subprocess.run([*_PIP, "install", "--no-deps", "--force-reinstall", script.parent]).returncode


if __name__ == "__main__":
    sys.exit(install())
