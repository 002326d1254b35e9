"""Installing a peer, once, under ~/.cache/gradfit-peers."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "gradfit-peers")
# The arguments to `pip install`.
PACKAGES = {
    "libraries": "scikit-learn==1.9.1 glum==3.4.1 skorch==1.4.0 torch==2.13.0 pandas==3.1.2",
    "h2o": "--no-deps h2o==3.46.0.12",
    # httptools is uvicorn's faster parser. Left to itself, pip finds no pair of the last two.
    "mlserver": "mlserver==1.7.1 mlserver-sklearn==1.7.1 httptools "
    "opentelemetry-instrumentation-fastapi==0.55b1 opentelemetry-instrumentation-grpc==0.55b1",
    "mlflow": "mlflow==3.19.0",
}
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def python_of(peer: str) -> Path:
    packages = PACKAGES[peer]
    folder = CACHE / f"{peer}-{hashlib.sha256(packages.encode()).hexdigest()[:8]}"
    python, finished = folder / "bin" / "python", folder / "installed"
    if not finished.exists():
        print(f"  installing {peer} into {folder}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages.split()], check=True)
        finished.touch()
    return python
