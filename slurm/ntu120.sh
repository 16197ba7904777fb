#!/bin/bash
# Four streams on NTU RGB+D 120. Give data.path; ntu120_xset is the other split.
#   sbatch [sbatch options] slurm/ntu120.sh [CONFIG] [key=value ...]
#SBATCH --job-name=simba-ntu120
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM runs a copy of this file, so ask it where the original is.
script=$(scontrol show job "${SLURM_JOB_ID:?submit this with sbatch}" | sed -n 's/^ *Command=\(.*ntu120\.sh\).*/\1/p')
source "$(dirname "${script:-slurm/ntu120.sh}")/common.sh" ntu120_xsub "$@"
