"""Real processes, forked from one that has imported the libraries already."""

import gc
import multiprocessing
import os
import resource
import runpy
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch

from mmref.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["mmref.plugin", "mmref.apis.evaluation", "mmdet.visualization", "torch._dynamo"]
)


def unformatted():
    return mock.patch("mmengine.config.config.FormatCode", lambda text, **style: (text, False))


def command(*arguments):
    with unformatted():
        sys.exit(main(list(map(str, arguments))))


def script(path, *arguments):
    sys.argv = list(map(str, (path, *arguments)))
    runpy.run_path(str(path), run_name="__main__")


def with_little_room(function, *arguments):
    """With half a gigabyte more than it has, and 20 seconds of processor time."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**29,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    function(*arguments)


def _begin(function, arguments, environment, folder):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND), number)
    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    gc.freeze()
    function(*arguments)


class Job:
    """`function(*arguments)` in a process group of its own."""

    def __init__(self, function, *arguments, **environment):
        self.folder = tempfile.TemporaryDirectory()
        for name in ("out", "err"):
            Path(self.folder.name, name).touch()
        environment = {**os.environ, **{key: str(x) for key, x in environment.items()}}
        self.process = _CONTEXT.Process(
            target=_begin, args=(function, arguments, environment, self.folder.name)
        )
        self.process.start()

    @property
    def out(self):
        return Path(self.folder.name, "out").read_text()

    @property
    def err(self):
        return Path(self.folder.name, "err").read_text()

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait(self, status=0):
        self.process.join(300)
        if self.process.is_alive():
            self.signal(9)
        assert self.process.exitcode == status, self.err[-3000:]
        return self


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(count, *arguments, status=0):
    """A command on `count` processes, with the variables that torchrun gives them."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": count}
    arguments = (*arguments, "--launcher", "pytorch", "--device", "cpu")
    jobs = [Job(command, *arguments, RANK=n, LOCAL_RANK=n, **shared) for n in range(count)]
    return [job.wait(status) for job in jobs]
