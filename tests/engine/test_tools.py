import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.processes import Job, script

from .parts import write_config

TOOLS = Path(__file__).parents[2] / "tools"


def test_logs_are_plotted_and_timed(train, tmp_path, monkeypatch, capfd):
    import matplotlib.pyplot as plt

    def analyze(*arguments):
        monkeypatch.setattr(sys, "argv", ["analyze_logs.py", *map(str, arguments)])
        runpy.run_path(str(TOOLS / "analyze_logs.py"), run_name="__main__")

    often = ["default_hooks.logger.interval=2", "train_cfg.val_interval=1"]
    train("run", "--epochs", 2, "--cfg-options", *often)
    (log,) = tmp_path.glob("run/*/vis_data/scalars.json")
    steps = [x for x in map(json.loads, log.read_text().splitlines()) if "loss" in x]
    plt.switch_backend("agg")
    analyze("plot_curve", log, "--keys", "loss", "precision@0.5", "--out", tmp_path / "curves.png")
    loss, precision = (panel.lines[0].get_xydata().tolist() for panel in plt.gcf().axes)
    assert loss == [[2 * (n + 1), steps[n]["loss"]] for n in range(4)]
    assert [epoch for epoch, _ in precision] == [1, 2]
    assert (tmp_path / "curves.png").exists()
    analyze("cal_train_time", log)
    mean = sum(x["time"] for x in steps[1:]) / 3
    assert f"average iter time: {mean:.4f}" in capfd.readouterr().out
    with pytest.raises(SystemExit, match="Choose from"):
        analyze("plot_curve", log, "--keys", "bbox_mAP_s")


def test_flops_grow_with_the_photo_and_parameters_do_not(tmp_path):
    def count(size):
        arguments = [write_config(tmp_path), "--cfg-options", f"model.frame.size={size}"]
        out = Job(script, TOOLS / "get_flops.py", *arguments).wait().out
        return [float(re.search(rf"{x}: ([\d.e-]+)", out)[1]) for x in ("Flops", "Params")]

    (flops, parameters), larger = count(128), count(256)
    assert larger == [pytest.approx(4 * flops, rel=0.02), parameters]
    assert flops > 0
