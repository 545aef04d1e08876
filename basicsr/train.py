"""Runs the installed BasicSR's train.py with this repository as its root.

This folder has no __init__.py, so it does not hide the real package.
"""

from pathlib import Path

from basicsr.train import train_pipeline

if __name__ == "__main__":
    train_pipeline(str(Path(__file__).resolve().parents[1]))
