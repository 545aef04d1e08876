"""Adds what pyproject.toml cannot: the start-up hook and the option files."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# A .pth file runs one line. It stays quiet if the checkout behind an editable install is gone.
# Its name sorts after setuptools' "__editable__" file, which makes that checkout importable.
HOOK = r'import sys; exec("try: import udbm_plugin.hook as h; h.install()\nexcept ImportError: pass", {})' + "\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # build_lib is discarded, so write straight into the wheel's root
            root = Path(self.get_finalized_command("install").install_lib or "")
        else:
            root = Path(self.build_lib)
            shutil.copytree("options", root / "udbm_plugin" / "options", dirs_exist_ok=True)
        root.mkdir(parents=True, exist_ok=True)
        (root / "udbm_plugin.pth").write_text(HOOK)


setup(cmdclass={"build_py": BuildWithHook})
