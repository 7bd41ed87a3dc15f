"""The processes that share a run."""

import atexit
import os
import subprocess
import time
from collections.abc import Iterable
from datetime import timedelta

import torch
from mmengine.dist import broadcast, init_dist, is_distributed
from torch import Tensor

from mmref.utils.errors import MMRefError

_STARTERS = {
    "pytorch": ("RANK", "torchrun; see tools/dist_train.sh"),
    "slurm": ("SLURM_STEP_ID", "srun"),
    "mpi": ("OMPI_COMM_WORLD_LOCAL_RANK", "mpirun"),
}


def join_processes(launcher: str, device: str | None, options: dict | None = None) -> None:
    """Join the launcher's other processes, if there is a launcher: by gloo if they use no GPU."""
    if launcher == "none" or is_distributed():
        return
    variable, starter = _STARTERS[launcher]
    if variable not in os.environ:
        raise MMRefError(f"--launcher {launcher} needs to be started by {starter}.")
    options = options or {}
    if launcher == "slurm":
        _read_slurm_job(options.get("port"))
    if device != "cpu" and torch.cuda.is_available():
        init_dist(launcher, **options)
    elif launcher == "mpi":
        raise MMRefError("--launcher mpi needs GPUs. On CPUs, use torchrun or Slurm.")
    else:  # MMEngine's own start-up asks for a GPU.
        timeout = timedelta(seconds=options["timeout"]) if options.get("timeout") else None
        torch.distributed.init_process_group("gloo", timeout=timeout)
        atexit.register(_leave)  # Its threads can abort an interpreter that ends around them.


def _leave() -> None:
    if is_distributed():
        torch.distributed.destroy_process_group()
    # A wrapped model keeps those threads alive, and they need the GIL to free their last tensors.
    time.sleep(0.3)


def _read_slurm_job(port: int | None) -> None:
    """Set the variables that torchrun would."""
    job = os.environ
    job.update(RANK=job["SLURM_PROCID"], LOCAL_RANK=job["SLURM_LOCALID"])
    job["WORLD_SIZE"] = job["SLURM_NTASKS"]
    # Jobs that share a machine must not meet at one port.
    own_port = 20000 + (16 * int(job["SLURM_JOB_ID"]) + int(job["SLURM_STEP_ID"])) % 10000
    job["MASTER_PORT"] = str(port or job.get("MASTER_PORT") or own_port)
    if "MASTER_ADDR" not in job:
        command = ["scontrol", "show", "hostnames", job["SLURM_STEP_NODELIST"]]
        try:
            job["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
        except (OSError, subprocess.CalledProcessError, IndexError) as error:
            raise MMRefError(
                f"scontrol did not name the job's first machine ({error}). Set MASTER_ADDR to it."
            ) from error


def share_first(tensors: Iterable[Tensor]) -> None:
    """Give every process the first one's values."""
    for tensor in tensors:
        broadcast(tensor)
