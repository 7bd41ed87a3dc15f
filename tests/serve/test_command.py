import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

WITHOUT_TORCH = (
    "import sys; sys.modules.update(dict.fromkeys("
    "'torch mmdet mmengine mmcv cv2 openvino onnx rich tqdm pyarrow'.split()));"
    "from mmref.cli.main import main; sys.exit(main())"
)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_export_is_served_without_torch_until_a_signal(exported, model, scene, stop):
    command = [sys.executable, "-c", WITHOUT_TORCH, "serve", "--model", exported, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                kept = client.post("/photos", content=scene.read_bytes()).json()
                question = {"photo_id": kept["photo_id"], "text": "leftmost shape", "heat": True}
                (answer,) = client.post("/ground", json=question).json()
                server.send_signal(stop)
                assert server.wait(60) == 0
        finally:
            server.kill()
        assert not server.stderr.read()
    assert answer["box"] == pytest.approx(model.ground(scene, "leftmost shape")[0].box, abs=0.05)
    assert answer["heat"]


def test_a_taken_port_is_told_before_the_model_is_read(run):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        message = run("serve", "--model", "nowhere", "--port", port).refusal()
    assert f"Port {port} is in use" in message


def test_a_missing_package_names_the_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install fastapi" in run("serve", "--port", 0).refusal()
