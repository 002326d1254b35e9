"""The peers' virtual environments, each installed on first use under ~/.cache/gradfit-peers."""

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
    # httptools is uvicorn's faster parser. The last two are pinned because pip cannot find
    # compatible versions of them by itself.
    "mlserver": "mlserver==1.7.1 mlserver-sklearn==1.7.1 httptools "
    "opentelemetry-instrumentation-fastapi==0.55b1 opentelemetry-instrumentation-grpc==0.55b1",
    "mlflow": "mlflow==3.19.0",
}
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}


def python_of(peer: str) -> Path:
    """The interpreter of a peer's environment, which is installed if it is not there yet."""
    packages = PACKAGES[peer]
    # A change of packages leads to a new folder.
    digest = hashlib.sha256(packages.encode()).hexdigest()[:8]
    folder = CACHE / f"{peer}-{digest}"
    python = folder / "bin" / "python"
    marker = folder / "installed"
    if not marker.exists():
        print(f"  installing {peer} into {folder}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages.split()], check=True)
        marker.touch()
    return python
