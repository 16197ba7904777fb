"""Runs the command line as a user would."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil


def simba(*arguments: object, **variables: str) -> str:
    """Gives what it printed."""
    command = [sys.executable, "-m", "simba", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def timed(*arguments: object, until: str = "\0", **variables: str) -> tuple[float, float]:
    """The seconds until the command ends or logs `until`, and its peak private memory in MB."""
    command, started, peak = [sys.executable, "-m", "simba", *map(str, arguments)], time.time(), 0
    with TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as file:
        process = psutil.Popen(command, stdout=file, stderr=file, env=os.environ | variables)
        while process.poll() is None and until not in log.read_text():
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02 if time.time() - started < 5 else 0.2)  # Polling takes a core.
        if process.poll():
            raise SystemExit(log.read_text())
        if process.poll() is None:
            process.kill()
    return time.time() - started, peak / 1e6
