"""A new user: a copy of the checkout, a new environment with the wheel, and empty caches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# They would bring in this machine's code or models. Mirrors, proxies and certificates stay.
_LOCAL = (
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "HF_HUB_OFFLINE",
    "HF_HUB_CACHE",
    "MMREF_",
    "TRITON_",
    "MAKE",
)


class User:
    def __init__(self, home):
        self.home, self.clone = home, home / "clone"
        self.environment = {k: x for k, x in os.environ.items() if not k.startswith(_LOCAL)}
        self.environment.update(
            PATH=f"{self.clone / '.venv/bin'}{os.pathsep}{os.environ['PATH']}",
            HF_HOME=home / "hub",
            MMREF_CACHE=home / "cache",
        )

    def attempt(self, *command, cwd=None, **variables):
        environment = {key: str(x) for key, x in {**self.environment, **variables}.items()}
        options = {"cwd": cwd or self.home, "env": environment, "timeout": 1800}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def run(self, *command, **options):
        ended = self.attempt(*command, **options)
        assert ended.returncode == 0, f"{command}\n{ended.stdout[-2000:]}\n{ended.stderr[-4000:]}"
        return ended.stdout


@pytest.fixture(scope="session")
def checkout():
    """The files that a clone would have, with those that are not committed yet."""
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [name for name in names if (ROOT / name).is_file()]


@pytest.fixture(scope="session")
def user(checkout, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("home"))
    for name in checkout:
        (user.clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, user.clone / name)
    user.run(sys.executable, "-m", "venv", user.clone / ".venv")
    user.run("pip", "wheel", "--no-deps", "--wheel-dir", "dist", user.clone)
    user.run("pip", "install", *user.home.glob("dist/*.whl"))
    yield user
    shutil.rmtree(user.home)  # Several gigabytes.
