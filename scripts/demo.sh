#!/usr/bin/env bash
# Installs everything, then trains and scores a tiny model. Arguments go to `udbm demo`.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install.sh
exec "${VENV:-.venv}/bin/udbm" demo "$@"
