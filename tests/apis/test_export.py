import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import mmref
from mmref.apis.benchmark import sample_photo
from mmref.apis.loading import fast_predictor
from mmref.apis.reference import random_model
from mmref.config.loading import load_config
from mmref.deploy.backend import Regions
from mmref.deploy.cpus import cpu_allowance
from mmref.deploy.export import export_model
from mmref.deploy.runtimes import import_onnxruntime

TEXTS = ["shape", "the leftmost shape", "the small red circle nearest the large blue square above"]


def assert_same_answers(first, second, scene, tolerance=0.05):
    for size, texts, top_k in (((128, 128), TEXTS[:1], 1), ((301, 170), TEXTS * 3, 3)):
        photo = Image.open(scene).resize(size)
        for ours, theirs in zip(
            *(x.ground(photo, texts, top_k) for x in (first, second)), strict=True
        ):
            assert ours.box == pytest.approx(theirs.box, abs=tolerance)
            assert ours.score == pytest.approx(theirs.score, abs=1e-3)
            assert len(ours.others) == len(theirs.others)
        heat = [np.stack([why.heat for why in x.explain(photo, texts)]) for x in (first, second)]
        assert heat[0] == pytest.approx(heat[1], abs=1e-3)


def test_an_export_answers_as_torch_does(exported, model, scene):
    assert_same_answers(mmref.load(exported, exact=True), model, scene)
    fast = mmref.load(exported, device="cpu")
    assert fast.backend.name == "OpenVINO"
    assert fast.ground(scene, TEXTS[1])[0].box == pytest.approx(
        model.ground(scene, TEXTS[1])[0].box, abs=1
    )


@pytest.mark.parametrize(
    "change",
    [
        {"neck": {"deformable": True}},
        {
            "head": {"kernel_size": 3, "language_guided": True, "fusion": "maximum"},
            "text_encoder": {
                "_delete_": True,
                "type": "TransformerEncoder",
                "architecture": {"model_type": "bert", "hidden_size": 24, "num_hidden_layers": 1},
            },
        },
    ],
)
def test_offsets_and_variants_export(change, tmp_path):
    config = load_config("rccf_tiny_scenes")
    config.merge_from_dict({"model": change})
    config.model.text_encoder.vocabulary = ["the", "shape", "small", "red", "circle"]
    export_model(random_model(config.model), {}, tmp_path / "export")
    eager = fast_predictor(random_model(config.model), "cpu", exact=True)
    # On a flat background, an untrained model's best cells would tie.
    (tmp_path / "noise.jpg").write_bytes(sample_photo())
    assert_same_answers(mmref.load(tmp_path / "export", exact=True), eager, tmp_path / "noise.jpg")
    for path in tmp_path.glob("export/*.onnx"):
        graph = onnx.load(path)
        onnx.checker.check_model(graph)
        assert {node.domain for node in graph.graph.node} == {""}


def test_an_export_holds_no_path_of_this_machine(exported):
    for path in exported.iterdir():
        assert str(Path(mmref.__file__).parent).encode() not in path.read_bytes()


def test_an_export_runs_with_numpy_pillow_and_onnxruntime_alone(exported, model, scene, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys("
        "'torch mmdet mmengine mmcv cv2 openvino onnx rich tqdm pyarrow matplotlib "
        "pillow_heif'.split()));"
        "from mmref.cli.main import main; sys.exit(main())"
    )
    arguments = [
        "predict",
        scene,
        TEXTS[1],
        "--model",
        exported,
        "--json",
        "--out",
        tmp_path / "a.png",
    ]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments])
    assert json.loads(output)[0]["box"] == pytest.approx(
        model.ground(scene, TEXTS[1])[0].box, abs=0.01
    )
    arguments[1] = tmp_path / "phone.heic"
    arguments[1].write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    refused = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert refused.stderr.strip().endswith(b"pip install pillow-heif")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the affinity of threads")
def test_an_export_stays_on_the_cpus_that_it_is_allowed(exported, scene):
    cpu = min(os.sched_getaffinity(0))
    script = (
        f"import os, sys, mmref; os.sched_setaffinity(0, [{cpu}]);"
        "models = [mmref.load(sys.argv[1], exact=x, device='cpu') for x in (True, False)];"
        "[model.ground(sys.argv[2], 'shape') for model in models];"
        "tasks = map(int, os.listdir('/proc/self/task'));"
        "print(set().union(*map(os.sched_getaffinity, tasks)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, exported, scene], text=True)
    assert output == f"{{{cpu}}}\n"


@pytest.mark.parametrize(("quota", "allowed"), [("150000 100000", 2), ("max 100000", None)])
def test_a_containers_quota_bounds_the_threads(quota, allowed, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr("mmref.deploy.cpus._QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cpu_allowance() == allowed
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert cpu_allowance() == (allowed or 3)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_that_fails_to_start_is_an_error_if_it_was_asked_for(exported, monkeypatch):
    runtime = import_onnxruntime()
    if "CUDAExecutionProvider" in runtime.get_available_providers():
        pytest.skip("CUDA may start here")
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(mmref.MMRefError, match="could not start the device 'cuda'"):
        mmref.load(exported, device="cuda")
    assert mmref.load(exported).backend.name == "OpenVINO"


def test_openvino_is_imported_without_its_telemetry(exported):
    mmref.load(exported, device="cpu")
    assert "openvino" in sys.modules
    assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]


def test_int8_reports_its_cost(run, trained, exported, tmp_path):
    report = json.loads(run("export", tmp_path, "--model", trained, "--int8", "--json").out)
    assert report["calibration_photos"] == 16
    measured = json.loads(run("test", "--model", tmp_path, "--device", "cpu", "--json").out)
    assert measured["mean_iou"] == pytest.approx(report["int8"]["mean_iou"])
    learned = json.loads(run("test", "--model", tmp_path, "--split", "train", "--json").out)
    assert learned["precision@0.5"] > 0.7
    sizes = [(folder / "photo.onnx").stat().st_size for folder in (tmp_path, exported)]
    assert sizes[0] < sizes[1] / 3


def test_an_export_replaces_nothing_but_an_export(run, trained):
    for folder in (trained, trained / "model"):
        assert "other files" in run("export", folder, "--model", trained).refusal()


def test_mutatt_exports_with_its_detector(run, scenes, scene, tmp_path):
    run("train", "mutatt_tiny_scenes", "--data", scenes, "--epochs", 2, "--work-dir", tmp_path)
    assert run("export", tmp_path / "export", "--model", tmp_path).status == 0
    models = [
        mmref.load(folder, exact=True, device="cpu") for folder in (tmp_path / "export", tmp_path)
    ]
    (tmp_path / "noise.jpg").write_bytes(sample_photo())
    assert_same_answers(*models, tmp_path / "noise.jpg")
    corners = np.random.default_rng(0).uniform(0, 60, (30, 2))
    for count in (0, 1, 30):
        regions = Regions(np.hstack([corners, 2 * corners + 5])[:count], (["a", "b"] * 15)[:count])
        answers = [x.ground(x.encode(scene, regions), TEXTS) for x in models]
        assert [x.box for x in answers[0]] == [x.box for x in answers[1]]
        assert [x.score for x in answers[0]] == pytest.approx(
            [x.score for x in answers[1]], abs=1e-3
        )
        assert (answers[0][0].box is None) == (count == 0)


def test_a_signal_after_openvino_was_used_and_freed_is_no_crash(exported):
    program = f"""
import gc, signal, threading, mmref
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
models = [mmref.load({str(exported)!r}, device="cpu")]
print(models[0].backend.name)
freeing = threading.Thread(target=lambda: (models.clear(), gc.collect()))
freeing.start()
freeing.join()
signal.raise_signal(signal.SIGUSR1)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["OpenVINO", "handled"]
