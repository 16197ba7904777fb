#!/bin/bash
# Four streams on NTU RGB+D 60. Give data.path; ntu60_xview is the other split.
#   sbatch [sbatch options] slurm/ntu60.sh [CONFIG] [key=value ...]
#SBATCH --job-name=simba-ntu60
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

trap '' USR1 # Until the job's own handler is in place.
# An active environment's simba comes first. SLURM runs a copy of this file, so ask where it was.
script=$(scontrol show job "${SLURM_JOB_ID:?submit this with sbatch}" | sed -n 's/^ *Command=//p;T;q')
PATH=$PATH:$(dirname "${script%" $*"}")/../.venv/bin:$SLURM_SUBMIT_DIR/.venv/bin
exec ${SIMBA_PYTHON:+"$SIMBA_PYTHON" -m} simba slurm ntu60_xsub "$@"
