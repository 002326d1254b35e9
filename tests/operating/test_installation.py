"""gradfit as a newcomer meets it: the README, a wheel, the compose file, the reference."""

import json
import re
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from service.settings import Settings
from tests.support.processes import GRADFIT, Gradfit, all_end_soon, environment, is_gone
from tests.support.requirements import require

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_the_readmes_commands_lead_to_its_prediction(tmp_path):
    readme = (ROOT / "README.md").read_text()
    start, requests = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    program, target = start.split()
    with Gradfit(tmp_path, "-C", ROOT, target, executable=program) as server:
        printed = run(
            "bash", "-ec", requests.replace("http://127.0.0.1:8000", server.url), cwd=ROOT
        )
    assert '"status":"succeeded"' in printed
    promised = re.search(r"the last answer is about ([\d,]+)", readme)[1].replace(",", "")
    predicted = re.search(r'"predictions":\[([\d.]+)', printed)[1]
    assert float(predicted) == pytest.approx(float(promised), rel=0.02)


def test_a_wheel_serves_from_any_folder_and_stops_on_ctrl_c(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    home = tmp_path / "environment"
    venv.create(home)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        home / "bin/python",
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )
    # The dependencies are borrowed from here. The link to the checkout is not, as it is a .pth too.
    (packages,) = home.glob("lib/*/site-packages")
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    folder = tmp_path / "work"
    folder.mkdir()
    for name in ("models.py", "service.py"):
        (folder / name).write_text("raise RuntimeError('a module of the user')")

    with Gradfit(
        folder, "serve", executable=home / "bin/gradfit", data_dir=None, PYTHONPATH=""
    ) as server:
        job = server.api.train(server.api.upload("x,y\n1,2\n2,4\n3,6\n"), "y")
        assert server.api.predict(job, [{"x": 4}])["predictions"] == [8]
        family = server.descendants()
        working = server.working_processes()
        assert server.stop(signal.SIGINT) == 0
    # The other four are the two fork servers and their resource trackers.
    assert (len(working), len(family)) == (4, 8)
    assert all(map(is_gone, working))
    assert all_end_soon(family)
    assert "Traceback" not in server.output
    assert (folder / "gradfit-data/gradfit.db").exists()
    assert list(folder.glob("gradfit-data/scratch/*_*")) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_upload_bytes": "lots"}, "GRADFIT_MAX_UPLOAD_BYTES: "),
        ({"database_url": "mysql://me:hunter2@127.0.0.1/x"}, "GRADFIT_DATABASE_URL must"),
        ({"database_url": "postgresql://me:hunter2@127.0.0.1:1/x"}, "Cannot use the database"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(tmp_path, settings, words):
    variables = environment(port=0, **settings)
    ended = subprocess.run(
        [GRADFIT, "serve"], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert words in ended.stderr
    assert "hunter2" not in ended.stderr
    assert "Traceback" not in ended.stderr


def test_compose_opens_one_port_on_loopback_and_keeps_the_database_private():
    compose = require(shutil.which("docker-compose"), "docker-compose is not installed")
    config = json.loads(run(compose, "--profile", "gpu", "config", "--format", "json", cwd=ROOT))
    services = config["services"]
    ports = [
        (name, port["host_ip"]) for name in services for port in services[name].get("ports", ())
    ]
    assert ports == [("api", "127.0.0.1")]
    assert all(config["networks"][name]["internal"] for name in services["database"]["networks"])
    assert {volume["type"] for service in services.values() for volume in service["volumes"]} == {
        "volume"
    }
    assert services["gpu-worker"]["build"]["args"]["TORCH_BUILD"].startswith("cu")


def test_the_reference_has_every_setting_and_code():
    documented = "".join(
        (ROOT / "docs" / page).read_text() for page in ("reference.md", "tables.md")
    )
    source = "".join(
        path.read_text() for part in ("service", "models") for path in (ROOT / part).rglob("*.py")
    )
    codes = set(re.findall(r'(?:(?<!Startup)Error\(\s*|code=)"([a-z_]+)"', source))
    settings = {f"GRADFIT_{name.upper()}" for name in Settings.model_fields}
    assert len(codes) > 60
    assert sorted(name for name in codes | settings if f"`{name}`" not in documented) == []
