"""Packs the GPU check into one folder, for a machine with no network.

python -m benchmarks.pack gpu_pack
python gpu_pack --out gpu_check.json     # There.

That machine brings what is large or tied to its CUDA: torch, Triton, NumPy, Numba, CuPy and the
other packages that an image for PyTorch usually has.
"""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from simba.files import write_atomically

ROOT = Path(__file__).parents[1]
SOURCES = ("simba", "configs", "launch", "benchmarks")
# At the versions that are installed here. DeepSpeed needs hjson, and pydantic the last four.
CARRIED = (
    *("deepspeed", "hjson", "loky", "mambapy", "platformdirs"),
    *("pydantic", "pydantic-core", "annotated-types", "typing-extensions", "typing-inspection"),
)
PLATFORMS = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in (17, 24, 27, 28)]
STARTER = '''"""Runs the GPU check with the packages that were packed beside it."""

import os
import sys
from pathlib import Path

here = Path(__file__).parent.resolve()
os.environ["PYTHONPATH"] = os.pathsep.join([str(here), str(here / "packages")])
check = "-P", "-m", "benchmarks.gpu_check", *{options}, *sys.argv[1:]
os.execv(sys.executable, [sys.executable, *check])
'''


def _pip(*arguments: object) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, arguments), "--no-deps"]
    if subprocess.run(command).returncode:
        raise click.ClickException("pip could not fetch the packages; its message is above.")


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path, resolve_path=True))
@click.option("--python", default="3.12", show_default=True, help="That machine's version.")
@click.option("--also", multiple=True, metavar="NAME", help="Another package that it lacks.")
@click.option("--tensorrt", is_flag=True, help="It has TensorRT and onnxruntime-gpu to check.")
def main(out: Path, python: str, also: tuple[str, ...], tensorrt: bool) -> None:
    if out.exists():
        raise click.ClickException(f"{out} exists. Delete it, or choose another name.")
    with TemporaryDirectory(dir=out.parent) as scratch:
        pack, wheels = Path(scratch, "pack"), Path(scratch, "wheels")
        for name in SOURCES:
            shutil.copytree(ROOT / name, pack / name, ignore=shutil.ignore_patterns("__pycache__"))
        # DeepSpeed is published as source, and pip takes only wheels for another Python.
        _pip("wheel", f"--wheel-dir={wheels}", f"deepspeed=={version('deepspeed')}")
        _pip(
            "install", f"--target={pack / 'packages'}", f"--python-version={python}", *PLATFORMS,
            "--platform=manylinux2014_x86_64", "--only-binary=:all:", "--no-compile",
            f"--find-links={wheels}", *(f"{name}=={version(name)}" for name in CARRIED), *also,
        )  # fmt: skip
        options = [] if tensorrt else ["--leave-out=tensorrt", "--leave-out=onnx_runtime"]
        write_atomically(pack / "__main__.py", STARTER.format(options=options))
        pack.rename(out)
    size = sum(path.stat().st_size for path in out.rglob("*"))
    print(f"Packed {size / 1e6:.0f} MB. Copy it over, and run: python {out.name}")


if __name__ == "__main__":
    main()
