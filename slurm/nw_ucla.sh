#!/bin/bash
# Four streams on NW-UCLA. Give data.path where nodes cannot download it.
#   sbatch [sbatch options] slurm/nw_ucla.sh [CONFIG] [key=value ...]
#SBATCH --job-name=simba-nw_ucla
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM runs a copy of this file, so ask it where the original is.
script=$(scontrol show job "${SLURM_JOB_ID:?submit this with sbatch}" | sed -n 's/^ *Command=\(.*nw_ucla\.sh\).*/\1/p')
source "$(dirname "${script:-slurm/nw_ucla.sh}")/common.sh" nw_ucla "$@"
