#!/usr/bin/env bash
# Runs the tests that need a GPU, then times inference and training on it, and prints the table of docs/speed.md.
# After the install it stops within eight minutes, and names what it had no time for.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install.sh
python="${VENV:-.venv}/bin/python"
"$python" -c "
import sys, udbm_plugin.hardware
try: udbm_plugin.hardware.choose_device('cuda')
except udbm_plugin.UdbmError as error: sys.exit(f'Error: {error}')"
SECONDS=0 status=0
# Interrupted, pytest still names the tests that failed.
timeout -s INT -k 10 120 "$python" -m pytest -q -n 4 -m cuda || status=$?
if [ "$status" = 124 ]; then echo "The tests ran out of time." >&2; fi
"$python" benchmarks/run.py --device cuda --only inference training large --seconds $((460 - SECONDS)) || status=$?
exit "$status"
