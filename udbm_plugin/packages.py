"""The pip commands that take more than a package's name. docs/install.md gives the reasons.

Advice never names one of our extras: `pip install '.[onnx]'` would replace an editable install with a copy.
"""

from udbm_plugin.errors import UdbmError

INSTALL_BASICSR = "python -m udbm_plugin.install_basicsr"
INSTALL_PYIQA = (
    'pip install pyiqa "setuptools<81" && pip uninstall -y opencv-python opencv-python-headless'
    " && pip install opencv-python-headless"
)


class MissingBasicSR(UdbmError, ModuleNotFoundError):
    """Our commands print it plainly, and other programs catch it as they would Python's own error."""

    def __init__(self, message: str = f"No module named 'basicsr'. Install it with `{INSTALL_BASICSR}`.") -> None:
        super().__init__(message)
        self.name = "basicsr"
