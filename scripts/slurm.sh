#!/usr/bin/env bash
# From the checkout, with its environment active:  sbatch scripts/slurm.sh options/udbm_aio_L.yml [--force_yml ...]
# Two minutes before the time limit, Slurm signals the ranks and they save. Submit it again to go on.
# To save and stop sooner:  scancel --signal=TERM JOB
#SBATCH --job-name=udbm
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
# A plain scancel signals this shell too. Were it to exit, Slurm would end the job while the ranks are saving.
trap : TERM
# From Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    python basicsr/train.py --launcher slurm --auto_resume -opt "$@"
