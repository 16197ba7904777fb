#!/bin/bash
# Four streams on NTU RGB+D 60. Give data.path; ntu60_xview is the other split.
#   sbatch [sbatch options] slurm/ntu60.sh [CONFIG] [key=value ...]
#SBATCH --job-name=simba-ntu60
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM runs a copy of this file, so ask it where the original is.
script=$(scontrol show job "${SLURM_JOB_ID:?submit this with sbatch}" | sed -n 's/^ *Command=\(.*ntu60\.sh\).*/\1/p')
source "$(dirname "${script:-slurm/ntu60.sh}")/common.sh" ntu60_xsub "$@"
