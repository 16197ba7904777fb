"""A stand-in for a GPU: tensors on `cuda:0` that have shapes and types but no values.

Import this before torch, in a process of its own: it changes which devices torch knows.
"""

import ctypes
import subprocess
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

_TORCH = Path(find_spec("torch").origin).parent

with TemporaryDirectory() as folder:
    subprocess.run(
        [
            *("g++", "-std=c++20", "-shared", "-fPIC", Path(__file__).with_name("device.cpp")),
            *(f"-I{_TORCH}/include", f"-L{_TORCH}/lib", f"-Wl,-rpath,{_TORCH}/lib", "-lc10"),
            *("-ltorch_cpu", f"-o{folder}/device.so"),
        ],
        check=True,
    )
    _device = ctypes.CDLL(f"{folder}/device.so")
import_module("torch")  # A CUDA build registers its own guard, which ours then replaces.
_device.register_guard()
