"""mmref on systems that the OpenMMLab libraries were not written for."""

import json
import shutil
import subprocess
import sys

import pytest

from mmref.config.loading import load_config

# As on Python 3.14 with a current setuptools.
_WITHOUT_OLD_MODULES = """
import pkgutil, sys
vars(pkgutil).pop("find_loader", None)
sys.modules["pkg_resources"] = None
from mmref.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def test_a_config_on_mmdetections_trains_without_the_modules_that_python_dropped(
    run, scenes, tmp_path
):
    own = load_config("rccf_tiny_scenes")
    own.optim_wrapper = {"paramwise_cfg": {"norm_decay_mult": 0}}
    own.train_cfg._delete_ = True
    config = tmp_path / "config.py"
    config.write_text(f'_base_ = ["mmdet::_base_/schedules/schedule_1x.py"]\n{own.pretty_text}')
    assert load_config(str(config)).optim_wrapper.optimizer.type == "SGD"
    arguments = ["train", config, "--data", scenes, "--epochs", "1", "--work-dir", tmp_path / "run"]
    command = [sys.executable, "-c", _WITHOUT_OLD_MODULES, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-3000:]
    assert json.loads(run("test", "--model", tmp_path / "run", "--json").out)["expressions"]


def test_a_config_on_one_of_mmdetections_models_is_read(tmp_path):
    (tmp_path / "c.py").write_text('_base_ = ["mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"]')
    assert load_config(str(tmp_path / "c.py")).model.backbone.depth == 50


def test_a_config_on_a_missing_package_is_refused(run, tmp_path):
    (tmp_path / "c.py").write_text('_base_ = ["mmpose::a/b.py"]')
    assert "mmpose is not installed" in run("train", tmp_path / "c.py").refusal()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="Needs Linux and cc")
@pytest.mark.parametrize(("needed", "loads"), [("libxcb.so.99", True), ("libother.so.1", False)])
def test_a_library_loads_without_its_display_libraries_only(needed, loads, tmp_path):
    def build(name, source, *flags):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", name, *flags]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    build(needed, "void xcb_draw(void) {}", f"-Wl,-soname,{needed}")
    source = "void xcb_draw(void); void show(void) { xcb_draw(); } int sum(void) { return 7; }"
    build("user.so", source, needed, "-Wl,-z,now")
    (tmp_path / needed).unlink()
    program = (
        "import ctypes, pathlib, sys; from mmref.utils.opencv import load_without_display;"
        "load_without_display(pathlib.Path(sys.argv[1])); print(ctypes.CDLL(sys.argv[1]).sum())"
    )
    command = [sys.executable, "-c", program, tmp_path / "user.so"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.stdout == "7\n" if loads else f"{needed}: cannot open" in ended.stderr
