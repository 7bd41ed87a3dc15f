import pytest

from .parts import write_config


@pytest.fixture
def train(run, scenes, tmp_path):
    """Train the small config in this process. `extra` is more lines for the config."""

    def command(work_dir, *arguments, stop_at=None, extra=""):
        watcher = f"custom_hooks += [dict(type='Watcher', stop_at={stop_at})]"
        config = write_config(tmp_path, watcher, extra)
        return run("train", config, "--data", scenes, "--work-dir", tmp_path / work_dir, *arguments)

    return command
