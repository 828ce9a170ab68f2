"""The cores and GPUs that this process may use."""

import functools
import os
import shutil
import subprocess


def cores() -> int:
    return os.process_cpu_count() or 1


@functools.cache
def gpus() -> list[str]:
    """The visible NVIDIA GPUs, as `CUDA_VISIBLE_DEVICES` names them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        names = [name.strip() for name in visible.split(",")]
        return [name for name in names if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    lines = [line for line in listing.stdout.splitlines() if line.startswith("GPU ")]
    return [str(index) for index in range(len(lines))]
