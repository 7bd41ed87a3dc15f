import gc
import os
from typing import NamedTuple

import pytest
from hypothesis import settings

import mmref.plugin
from mmref.cli.main import main
from mmref.datasets.scenes.generator import write_scenes
from tests.processes import unformatted

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # pytest undoes the filter that mmref.compat sets for this.
    config.addinivalue_line("filterwarnings", "ignore:Detected call of `scheduler")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["MMREF_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def quick_starts():
    """MMEngine collects garbage for each data set, and lays out each run's config four times."""
    gc.freeze()
    with unformatted():
        yield
    gc.unfreeze()  # Or Triton reports leaks at the exit.


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A table of 16 training and 7 validation scenes."""
    return write_scenes(tmp_path_factory.mktemp("scenes") / "scenes", train=16, val=7, seed=1)


@pytest.fixture(scope="session")
def scene(scenes):
    return scenes.parent / "photos/train_00000.png"


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The work directory of a small RCCF that has learned the training scenes by heart."""
    work_dir = tmp_path_factory.mktemp("trained")
    options = ["train_dataloader.batch_size=4", "default_hooks.checkpoint.interval=20"]
    arguments = ["--data", scenes, "--work-dir", work_dir, "--epochs", 60, "--cfg-options"]
    assert main(["train", "rccf_tiny_scenes", *map(str, arguments), *options]) == 0
    return work_dir


@pytest.fixture(scope="session")
def model(trained):
    return mmref.load(trained, exact=True, device="cpu")


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", str(folder), "--model", str(trained)]) == 0
    return folder


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refusal(self):
        """The one message of a run that a user's mistake ended."""
        assert self.status == 1
        assert not self.out
        assert "Traceback" not in self.err
        (message,) = self.err.split("mmref: error: ")[1:]
        return message


@pytest.fixture
def run(capfd, monkeypatch):
    """Run a command in this process."""
    # MMEngine's current logger may be an earlier test's, whose captured stream is closed.
    monkeypatch.setattr("logging.raiseExceptions", False)

    def command(*arguments):
        capfd.readouterr()
        status = main(list(map(str, arguments)))
        return Outcome(status, *capfd.readouterr())

    return command
