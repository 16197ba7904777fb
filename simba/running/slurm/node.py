"""Starts the launcher on one node. `srun` runs it, because only there are the GPUs' names known."""

import os
import runpy
import sys
from pathlib import Path

from simba.process import run_as_the_program, spare_old_objects
from simba.schema import Record

_ACCELERATE_SETTINGS = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\n"


class Launch(Record):
    ranks: dict[str, int]
    """On each node, in order."""
    launcher: str
    scratch: Path
    address: str
    port: int
    arguments: tuple[str, ...]


def _accelerate(launch: Launch, node: str) -> list[object]:
    settings, nodes = launch.scratch / f"{node}.yaml", list(launch.ranks)
    settings.write_text(_ACCELERATE_SETTINGS)  # Or it would read the user's own defaults.
    return [
        *("accelerate.commands.launch", "--config_file", settings, "--rdzv_backend", "static"),
        # It starts an equal part of this number here; the nodes then tell each other theirs.
        *("--num_processes", launch.ranks[node] * len(nodes), "--num_machines", len(nodes)),
        *("--machine_rank", nodes.index(node), "--main_process_ip", launch.address),
        *("--main_process_port", launch.port, "-m", "simba"),
    ]


def _deepspeed(launch: Launch, node: str) -> list[object]:
    hosts = launch.scratch / f"{node}.hosts"
    hosts.write_text("".join(f"{name} slots={count}\n" for name, count in launch.ranks.items()))
    # DeepSpeed would count the GPUs from 0, but SLURM's may be others, or have UUIDs for names.
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [
        *("deepspeed.launcher.runner", "--hostfile", hosts, "--no_ssh", "--quiet"),
        *("--node_rank", list(launch.ranks).index(node), "--master_addr", launch.address),
        *("--master_port", launch.port, "--no_python", "--no_local_rank", "env"),
        *([f"CUDA_VISIBLE_DEVICES={gpus}"] if gpus else []),
        *(sys.executable, "-m", "simba"),
    ]


def main(launch: Launch) -> None:
    env, node = os.environ, os.environ["SLURMD_NODENAME"]
    env["SIMBA_RANKS"] = str(sum(launch.ranks.values()))
    threads = max(1, int(env.get("SLURM_CPUS_PER_TASK", 1)) // launch.ranks[node])
    env.setdefault("OMP_NUM_THREADS", str(threads))
    # DeepSpeed looks for ninja there.
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    launcher = (_deepspeed if launch.launcher == "deepspeed" else _accelerate)(launch, node)
    sys.argv = [*map(str, launcher), "train", *launch.arguments]
    spare_old_objects()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run_as_the_program(lambda: main(Launch.model_validate_json(sys.argv[1])))
