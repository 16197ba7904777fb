# Sourced by the job scripts as: source common.sh DEFAULT_CONFIG [CONFIG] [key=value ...]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# SIMBA_PYTHON, else the checkout's own environment, else the active one.
python=${SIMBA_PYTHON:-$root/.venv/bin/python}
[[ -n ${SIMBA_PYTHON:-} || -x $python ]] || python=python3
PATH=$(dirname "$(command -v "$python")"):$PATH

if [[ $# -gt 1 && $2 != *=* ]]; then shift; fi
trap '' USR1 # Until the job's own handler is in place.
exec "$python" -m simba.training.slurm.job "$root/launch" "$@"
