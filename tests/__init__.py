import os
import shutil
import tempfile

# Triton reads this as it is imported. Its interpreter runs the GPU kernel's tests on a CPU.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

# No test may download a model, or pass because this machine has one. Child processes inherit this.
if not os.environ.get("HF_HOME", "").endswith("-no-models"):
    _EMPTY = tempfile.TemporaryDirectory(suffix="-no-models")
    os.environ.update(HF_HOME=_EMPTY.name, TORCH_HOME=_EMPTY.name, HF_HUB_OFFLINE="1")
    for _name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "MMREF_OWLVIT"):
        os.environ.pop(_name, None)
