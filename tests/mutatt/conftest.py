import pytest
import torch


@pytest.fixture(autouse=True)
def own_cache_and_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("MMREF_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
