"""From nothing to answers, with the real models. These tests download about 2 GB and torch."""

import functools
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from tests.fresh import answers

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
FIRST_EXAMPLE = shlex.split(re.findall(r"^mmref predict .*", README, re.M)[0], comments=True)
OWLVIT = "hub/models--google--owlvit-base-patch32"
ASK = ("mmref", "predict", answers.SAMPLES / "coffee.jpg", "the cup", "--json")
FEW_SCENES = ("--cfg-options", "data.train=16", "data.val=2")


@pytest.fixture(scope="module")
def first_answer(user):
    """What the README's first example prints as it fills the empty caches."""
    return user.run(*FIRST_EXAMPLE, "--json", cwd=user.clone)


@pytest.fixture
def tower(user, first_answer):
    (snapshot,) = (user.home / "hub" / OWLVIT).glob("snapshots/*")
    return snapshot


def test_the_wheel_holds_the_whole_package(user, checkout):
    (wheel,) = user.home.glob("dist/*.whl")
    wanted = {name for name in checkout if name.startswith("mmref/")}
    wanted |= {f"mmref/{name}" for name in checkout if re.fullmatch(r"configs/.*\.py", name)}
    with zipfile.ZipFile(wheel) as archive:
        assert not wanted - set(archive.namelist())


def test_the_first_example_draws_the_right_box(user, first_answer):
    answers.assert_right("coffee.jpg", first_answer)
    with Image.open(user.clone / FIRST_EXAMPLE[FIRST_EXAMPLE.index("--out") + 1]) as picture:
        assert picture.width >= 600


@pytest.mark.parametrize("model", answers.KNOWN)
def test_a_bundled_model_is_right_online_and_then_offline(user, first_answer, model):
    answers.check(user.run, model)
    answers.check(functools.partial(user.run, HF_HUB_OFFLINE=1), model)


@pytest.mark.parametrize("model", ["ready-made", "realtime"])
def test_a_bundled_model_answers_on_a_cpu_without_torch(user, first_answer, model):
    script = (
        "import sys; sys.modules['torch'] = None; import mmref.cli.main as m; sys.exit(m.main())"
    )
    printed = user.run("python", "-c", script, *ASK[1:], "--model", model, "--device", "cpu")
    answers.assert_right("coffee.jpg", printed)


def test_a_cache_without_the_tokenizer_is_refused_offline_and_mended_online(user, tower):
    home = user.home / "half"
    half = home / OWLVIT / "snapshots" / tower.name
    half.mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (half / name).hardlink_to((tower / name).resolve())
    refused = user.attempt(*ASK, HF_HOME=home, HF_HUB_OFFLINE=1)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "owlvit" in refused.stderr and "Traceback" not in refused.stderr
    answers.assert_right("coffee.jpg", user.run(*ASK, HF_HOME=home))


def test_a_folder_stands_in_for_the_hub(user, tower):
    folder = shutil.copytree(tower, user.home / "owlvit")
    printed = user.run(*ASK, MMREF_OWLVIT=folder, HF_HOME=user.home / "none", HF_HUB_OFFLINE=1)
    answers.assert_right("coffee.jpg", printed)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can lack these libraries")
def test_a_server_without_display_libraries_answers(user, first_answer, tmp_path):
    slim = (Path(__file__).with_name("without_display.sh"), tmp_path)
    if user.attempt(*slim, "true").returncode:
        pytest.skip("This system gives no mount namespace in which to hide them.")
    assert user.attempt(
        *slim, "python", "-c", "import ctypes; ctypes.CDLL('libGL.so.1')"
    ).returncode
    answers.assert_right("coffee.jpg", user.run(*slim, *ASK))
    user.run(*slim, "mmref", "train", "rccf_tiny_scenes", "--epochs", "1", *FEW_SCENES)


def test_the_readme_runs_as_written(user, first_answer):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", README, re.M | re.S)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        # .ci/run runs `make test` itself. A script outside the clone imports the installed code.
        script = user.home / f"example.{language}"
        script.write_text(re.sub(r"(?m)^make test\b.*", "", code))
        user.run(*(["bash", "-e"] if language == "sh" else ["python"]), script, cwd=user.clone)
