#!/usr/bin/env bash
# Trains on every GPU of this machine:  bash scripts/torchrun.sh options/udbm_aio_L.yml [--force_yml ...]
# For several machines, run it on each with NODES, NODE_RANK and MASTER_ADDR set. They must share a file system.
set -euo pipefail
exec torchrun --nproc_per_node="${PROCESSES:-gpu}" --nnodes="${NODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${MASTER_PORT:-29500}" \
    "$(dirname "$0")/../basicsr/train.py" --launcher pytorch --auto_resume -opt "$@"
