import os
import shutil

# Triton reads this as it is imported. Its interpreter runs the GPU kernel's tests on a CPU.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")
