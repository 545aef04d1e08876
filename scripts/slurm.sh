#!/usr/bin/env bash
# From the checkout, with its environment active:  sbatch scripts/slurm.sh options/udbm_aio_L.yml [--force_yml ...]
# Two minutes before the time limit, Slurm signals the ranks and they save. Submit it again to go on.
#SBATCH --job-name=udbm
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
srun --kill-on-bad-exit=1 python basicsr/train.py --launcher slurm --auto_resume -opt "$@"
