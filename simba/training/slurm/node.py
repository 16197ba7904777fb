"""Starts a lane's launcher on one node. `srun` runs it, because only there are the GPUs known."""

import os
import sys
from pathlib import Path

from simba.schema import Record
from simba.training.slurm.lanes import Lane


class Launch(Record):
    lane: Lane
    launcher: str
    launch_folder: Path
    scratch: Path
    address: str
    port: int
    arguments: tuple[str, ...]


def _accelerate(launch: Launch, node_rank: int) -> list[object]:
    return [
        *("accelerate.commands.launch", "--config_file", launch.launch_folder / "ddp.yaml"),
        *("--num_processes", launch.lane.ranks, "--num_machines", len(launch.lane.nodes)),
        *("--machine_rank", node_rank, "--rdzv_backend", "static"),
        *("--main_process_ip", launch.address, "--main_process_port", launch.port),
    ]


def _deepspeed(launch: Launch, node_rank: int, devices: list[str]) -> list[object]:
    # DeepSpeed sets CUDA_VISIBLE_DEVICES itself, from the slots that it is told to include.
    nodes, slots = launch.lane.nodes, max(map(int, devices)) + 1
    hostfile = launch.scratch / f"hosts-{launch.port}-{node_rank}"
    hostfile.write_text("".join(f"{node} slots={slots}\n" for node in nodes))
    return [
        *("deepspeed.launcher.runner", "--hostfile", hostfile, "--no_ssh", "--quiet"),
        *("--include", "@".join(f"{node}:{','.join(devices)}" for node in nodes)),
        *("--node_rank", node_rank, "--master_addr", launch.address, "--master_port", launch.port),
    ]


def main(launch: Launch) -> None:
    env, lane = os.environ, launch.lane
    node_rank = lane.nodes.index(env["SLURMD_NODENAME"])
    devices = [str(slot) for slot in lane.slots]
    if visible := env.get("CUDA_VISIBLE_DEVICES"):
        gpus = visible.split(",")
        devices = [gpus[slot] for slot in lane.slots]
        env["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    env["SIMBA_RANKS"] = str(lane.ranks)
    if launch.launcher == "deepspeed":
        launcher = _deepspeed(launch, node_rank, devices)
    else:
        launcher = _accelerate(launch, node_rank)
    command = [
        sys.executable,
        "-m",
        *launcher,
        launch.launch_folder / "train.py",
        *launch.arguments,
    ]
    os.execv(sys.executable, [str(part) for part in command])


if __name__ == "__main__":
    main(Launch.model_validate_json(sys.argv[1]))
