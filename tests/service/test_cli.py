"""The client commands, run as a user runs them."""

import io
import json
import os
import pty
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.commands.terminal import escape_controls
from tests.support.processes import GRADFIT, environment, eventually, serve
from tests.support.tables import ENDLESS, homes

KEY = "a-key-for-the-client"
HOSTILE = "[bold red]a[/] :smile: \x1b[2Jb\x1b]0;c\x07"
ENDLESS_FLAGS = ["--optimizer", "sgd", "--epochs", "1000000", "--batch-size", "8"]


class Shell:
    """Runs `gradfit` commands in one folder, against one server."""

    def __init__(self, folder, url, key=KEY, **variables):
        self.folder = folder
        self._environment = environment(url=url, api_key=key, **variables)

    def start(self, *arguments, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        command = [GRADFIT, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.folder, env=self._environment, text=True, **streams
        )

    def run(self, *arguments, status=0, stdin=""):
        with self.start(*arguments) as process:
            out, err = process.communicate(stdin, timeout=120)
        assert process.returncode == status, err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def in_terminal(self, *arguments):
        """Everything that a command writes to a terminal."""
        terminal, device = pty.openpty()
        with self.start(*arguments, stdout=device, stderr=device) as process:
            os.close(device)
            screen = b""
            with suppress(OSError):  # how Linux ends a terminal's output
                while chunk := os.read(terminal, 65536):
                    screen += chunk
        os.close(terminal)
        assert process.returncode == 0, screen
        return screen.decode()


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    with serve(folder, api_key=KEY, max_predict_bytes=20_000, worker_slots=1) as server:
        homes().to_csv(folder / "homes.csv", index=False)
        yield server


@pytest.fixture(scope="module")
def shell(keyed):
    return Shell(keyed.folder, keyed.url, TERM="xterm", COLUMNS=100)


@pytest.fixture(scope="module")
def trained(shell):
    flags = "--target rent --name rent --model linear"
    return shell.run("train", "homes.csv", *flags.split())


@pytest.fixture(scope="module")
def job(keyed, trained):
    return keyed.api.read("/jobs", name="rent")["items"][0]


@contextmanager
def scripted_server(*answers):
    """A server that sends these raw answers, one a request. Yields its URL and the requests."""
    requests = []
    unsent = iter(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.headers)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + next(unsent))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def row(printed, label):
    """The numbers in a table's row."""
    cells = re.search(rf"^{label} +([-\d].*)", printed, re.MULTILINE)[1]
    return [float(cell) for cell in re.findall(r"-?\d\S*", cells.replace(",", ""))]


def rounded(numbers):
    return pytest.approx(numbers, rel=1e-4)


def same(numbers):
    return pytest.approx(numbers, rel=1e-12)


def test_the_client_loads_none_of_the_servers_libraries():
    script = "import sys, service.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "httpx" in loaded
    assert not loaded & {"torch", "numpy", "pyarrow", "pydantic", "sqlalchemy", "fastapi"}


def test_train_prints_the_metrics_beside_the_baseline_and_names_the_model(trained, job):
    metrics = job["metrics"]
    expected = [metrics["train"], metrics["validation"], metrics["baseline"]["validation"]]
    assert row(trained.stdout, "rmse") == rounded([scores["rmse"] for scores in expected])
    assert job["outcome"]["validation_summary"] in trained.stdout
    assert "gradfit predict rent:1 FILE" in trained.stdout
    assert "200 rows, 4 columns" in trained.stderr


def test_train_compares_models_and_names_the_positive_class_and_new_entities(shell, keyed):
    table = homes().assign(customer_id=[f"c{number}" for number in range(40)] * 5)
    table["rent"] = table["rent"].gt(1400).map({True: "dear", False: "cheap"})
    flags = "--target rent --name classes --positive-class cheap --epochs 2"
    printed = shell.run("train", "-", *flags.split(), stdin=table.to_csv(index=False)).stdout
    metrics = keyed.api.read("/jobs", name="classes")["items"][0]["metrics"]
    assert re.search(r"new customer_id +baseline.*\ncompared.*\nmlp", printed, re.DOTALL)
    assert row(printed, "precision of cheap")[-2] == rounded(metrics["new_groups"]["precision"])
    assert "new customer_id" in shell.run("list", "jobs", "--name", "classes").stdout


def test_flags_settings_and_overrides_reach_the_job(shell, keyed):
    flags = "--exclude district --hidden 4,3 --optimizer sgd --epochs 3 --batch-size full --l2 0.5"
    flags += " --validation 0.25 --set training.momentum=0.5 --set model.activation=tanh"
    flags += " --read type=rooms:category"
    table = homes().to_csv(index=False)
    job = shell.json("train", "-", "--target", "rent", *flags.split(), stdin=table)
    config = job["config"]
    assert (config["features"], config["validation"]["fraction"]) == (["area", "rooms"], 0.25)
    model = {"type": "mlp", "hidden": [4, 3], "l2": 0.5, "activation": "tanh"}
    assert config["model"] | model == config["model"]
    training = {"optimizer": "sgd", "epochs": 3, "batch_size": "full", "momentum": 0.5}
    assert config["training"] | training == config["training"]
    assert keyed.api.model(job)["inputs"][1]["type"] == "category"


def test_auto_shows_what_it_compared_and_the_spread_over_folds(shell, keyed, job):
    flags = "--target rent --name chosen --folds 4 --time-budget 0.1"
    printed = shell.run("train", "--dataset", job["dataset_id"], *flags.split()).stdout
    model = keyed.api.read("/models/chosen")
    metrics = model["metrics"]
    assert re.search("train +mean of 4 folds +spread +baseline", printed)
    assert row(printed, "rmse")[1:3] == rounded(
        [metrics[k]["rmse"] for k in ("validation", "spread")]
    )
    for tried in model["comparison"]:
        assert row(printed, tried["type"])[0] == rounded(tried["validation"]["rmse"])


def test_a_search_ranks_its_trials_and_names_the_winner(shell, keyed, job):
    flags = (
        "--target rent --name found --folds 2 --trials 3 --metric mae --space model.l2=1e-4:1:log"
    )
    flags += " --space preprocessing.scaling=standard,robust --space model.l1=[0,0.5]"
    printed = shell.run("search", "--dataset", job["dataset_id"], *flags.split()).stdout
    search = keyed.api.read(f"/searches/{re.search('src_[0-9a-f]+', printed)[0]}")
    assert search["space"] == {
        "model.l2": {"low": 1e-4, "high": 1, "log": True},
        "preprocessing.scaling": {"choices": ["standard", "robust"]},
        "model.l1": {"choices": [0, 0.5]},
    }
    ranked = re.findall(r"(\d) +succeeded +\d", printed)
    assert ranked == [str(trial["number"]) for trial in search["leaderboard"]] != []
    assert row(printed, "mae") == rounded([search["estimate"]["mae"]])
    assert "gradfit predict found:1 FILE" in printed
    assert search["id"] in shell.run("list", "searches").stdout


def test_a_refused_job_names_its_upload_and_a_failed_one_its_cause(shell):
    refused = shell.run("train", "homes.csv", "--target", "rnet", status=3)
    assert "no column 'rnet'" in refused.stderr
    stored = re.search(r"--dataset \w+", refused.stderr)[0].split()
    flags = ["--target", "rent", "--optimizer", "sgd", "--scaling", "none"]
    assert "diverged at epoch" in shell.run("train", *stored, *flags, status=1).stderr


def test_an_interruption_cancels_a_job_only_for_the_command_that_started_it(shell, keyed, job):
    def interrupt(*arguments):
        def streams():
            return sum(line.get("path", "").endswith("/events") for line in keyed.log())

        terminal, device = pty.openpty()
        before = streams()
        screen = b""
        with shell.start(*arguments, stderr=device) as process:
            while not re.search(rb"Epoch [\d,]+ of 1,000,000, loss \d", screen):
                screen += os.read(terminal, 65536)
            # SIGTERM has the effect of Ctrl-C, which tests run in the background would ignore.
            process.terminate()
        os.close(terminal)
        os.close(device)
        assert process.returncode == 130
        eventually(lambda: streams() > before)  # the server has let go of the stream too
        return keyed.api.read("/jobs", name="endless")["items"][0]["status"]

    train = ["train", "--dataset", job["dataset_id"], "--target", "rent", "--name", "endless"]
    assert interrupt(*train, *ENDLESS_FLAGS) == "cancelled"
    detached = shell.run(*train, *ENDLESS_FLAGS, "--detach").stdout.strip()
    assert interrupt("show", detached, "--wait") == "running"
    assert shell.json("cancel", detached)["items"][0]["status"] == "cancelled"


def test_predictions_are_the_servers_on_standard_output_or_in_a_file(shell, keyed, job):
    expected = keyed.api.predict_file(job, homes(), interval=0.8)
    piped = shell.run("predict", "rent", "-", "--interval", 0.8, stdin=homes().to_csv(sep=";"))
    table = pd.read_csv(io.StringIO(piped.stdout))
    assert table.prediction.tolist() == same(expected["predictions"])
    assert table.upper.tolist() == same([upper for _, upper in expected["intervals"]])
    shell.run("predict", "rent", "--dataset", job["dataset_id"], "-o", "stored.parquet")
    stored = pd.read_parquet(shell.folder / "stored.parquet")
    assert stored.prediction.tolist() == same(expected["predictions"])


def test_a_file_past_the_request_limit_gets_the_same_predictions(shell, keyed, job):
    table = homes(3_000).assign(id=[f"{row / 100:.2f}" for row in range(3_000)])
    before = keyed.api.read("/datasets")
    ran = shell.run("predict", "rent", "-", "--id-column", "id", stdin=table.to_csv(index=False))
    assert "too large for one request" in ran.stderr
    answer = pd.read_csv(io.StringIO(ran.stdout), dtype={"id": str})
    assert answer.id.tolist() == table.id.tolist()
    expected = keyed.api.predict_file(job, table[-100:])["predictions"]
    assert answer.prediction[-100:].tolist() == same(expected)

    with_a_gap = table.to_csv(index=False).replace("\n", "\n,,,,\n", 1)
    lined_up = pd.read_csv(io.StringIO(shell.run("predict", "rent", "-", stdin=with_a_gap).stdout))
    assert lined_up.prediction[1:].tolist() == same(answer.prediction.tolist())
    assert keyed.api.read("/datasets") == before


def test_an_answer_that_breaks_off_leaves_no_output_and_harms_no_file(tmp_path):
    (tmp_path / "old.csv").write_text("kept")
    cut_short = b"Content-Length: 1000\r\n\r\nprediction\n1\n"
    with scripted_server(cut_short, cut_short) as (url, _):
        shell = Shell(tmp_path, url)
        predict = ["predict", "rent", "--dataset", "any"]
        assert shell.run(*predict, status=6).stdout == ""
        shell.run(*predict, "-o", "old.csv", status=6)
        assert (
            "is the input" in shell.run("predict", "m", "old.csv", "-o", "old.csv", status=2).stderr
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.csv": "kept"}


def test_following_a_job_carries_on_after_the_server_was_away(tmp_path, job):
    def event(name, event_id, data):
        return f"event: {name}\ndata: {json.dumps(data, ensure_ascii=False)}\nid: {event_id}\n\n"

    ended = job | {"name": "a\u2028b"}
    progress = {"status": "running", **job["progress"], "restart": False, "history": []}
    first = event("progress", 7, progress)
    ping = ": ping\n\n"
    unfinished = "event: progress\nid: 8\ndata: {"
    stream = "Content-Type: text/event-stream\r\n"
    answers = [
        "\r\n" + json.dumps(job),
        f"{stream}Content-Length: 1000\r\n\r\n{ping}{first}{ping}{unfinished}",
        f"{stream}\r\n" + event("end", "end", ended),
    ]
    with scripted_server(*map(str.encode, answers)) as (url, requests):
        assert Shell(tmp_path, url).json("show", job["id"], "--wait") == ended
    assert [request["Last-Event-ID"] for request in requests] == [None, "0", "7"]


def test_things_are_listed_shown_and_deleted(shell, keyed, job):
    dataset = keyed.api.upload(homes(), name="brief life.csv")
    brief = keyed.api.train(dataset, "rent", name="brief")
    assert re.search(r"^brief:1 +linear +rent", shell.run("list").stdout, re.MULTILINE)
    assert re.search(rf"{brief['id']} +brief +succeeded +rmse", shell.run("list", "jobs").stdout)
    assert shell.json("show", "brief life.csv") == dataset
    shell.run("delete", "brief:1", brief["id"], dataset["id"])
    assert keyed.api.get(f"/datasets/{dataset['id']}").status_code == 404
    assert shell.json("show", "brief", status=4)["code"] == "model_not_found"


def test_users_text_stays_text_in_a_terminal(shell):
    table = homes(60).rename(columns={"area": HOSTILE}).assign(label=[HOSTILE, "plain"] * 30)
    table.to_csv(shell.folder / "\x1b[2J[red].csv", index=False)
    train = ["train", "\x1b[2J[red].csv", "--target", "label", "--name", "hostile"]
    as_text = ["--read", "encoding=utf-8"]
    screens = [
        shell.in_terminal(*train, *as_text),
        shell.in_terminal("show", "hostile"),
        shell.in_terminal("predict", "hostile", train[1], "--explain", *as_text),
    ]
    assert "Uploading" in screens[0]
    assert r"\x1b[2J[red].csv" in screens[0]
    assert all(r"[bold red]a[/] :smile: \x1b[2Jb\x1b]0;c\x07" in screen for screen in screens[1:])
    assert not re.search("\x1b\\[2J|\x1b]|\x07", "".join(screens))


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_escaped_text_is_one_line_with_no_control(text):
    assert not re.search("[\0-\x1f\x7f-\x9f]", escape_controls(text))
    assert len(escape_controls(text).splitlines()) <= 1
    assert escape_controls(text) == text or not text.isprintable()


def test_a_proxy_is_not_used_for_loopback_and_a_wrong_key_is_named(keyed):
    with scripted_server() as (proxy, requests):
        variables = {"HTTP_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": ""}
        shell = Shell(keyed.folder, keyed.url, key="wrong", **variables)
        assert "GRADFIT_API_KEY" in shell.run("list", status=5).stderr
    assert requests == []


def test_with_no_server_it_says_how_to_start_one(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        shell = Shell(tmp_path, f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert "gradfit serve" in shell.run("list", status=6).stderr
        assert "absent.csv: No such" in shell.run("predict", "m", "absent.csv", status=2).stderr


def test_a_job_that_is_being_followed_does_not_hold_up_a_stopping_server(keyed, job):
    """This test must come last, since it stops this file's server."""
    endless = keyed.api.submit({"id": job["dataset_id"]}, "rent", **ENDLESS)
    with keyed.api.stream("GET", f"/jobs/{endless['id']}/events") as response:
        keyed.process.terminate()
        # Had the server waited for the stream, it would have cut it off, and httpx would raise.
        assert b"event: end" not in response.read()
    assert keyed.process.wait(30) == 0
