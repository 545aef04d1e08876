#!/usr/bin/env bash
# Installs what is needed, restores a sample photo with the shipped model, and fine-tunes that.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/install.sh
exec "${VENV:-.venv}/bin/udbm" demo "$@"
