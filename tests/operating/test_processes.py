"""Child processes: how they are set up, how they share the cores, and how they stop."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch

from service.db.tables import Job
from service.runtime.processes import CHILD_ENVIRONMENT, NICENESS
from service.runtime.resources import Resources
from service.settings import Settings
from service.worker.control import RunningJobs, SlotControl
from service.worker.task.recorder import Recorder, StaleRunError
from tests.operating.faults import trainer_of, wait_for_progress
from tests.support.processes import all_end_soon, eventually, serve
from tests.support.tables import ENDLESS, homes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a fork server")


def press_ctrl_c(server):
    """Signal the whole process group, as a terminal does, and wait until every process has gone."""
    family = server.descendants()
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.process.wait(30) == 0
    assert all_end_soon(family)


def test_children_yield_to_the_api_and_stop_quietly_on_ctrl_c(tmp_path):
    too_long_for_a_socket = tmp_path / ("x" * 120)
    with serve(tmp_path, data_dir=too_long_for_a_socket) as server:
        job = server.api.submit(server.api.upload(homes()), "rent", **ENDLESS)
        wait_for_progress(server.api, job)
        for child in (trainer_of(server, job), *server.pool_processes()):
            assert child.nice() == min(19, os.nice(0) + NICENESS)
            assert Path(f"/proc/{child.pid}/oom_score_adj").read_text() == "1000\n"
            assert CHILD_ENVIRONMENT.keys() <= child.environ().keys()
        press_ctrl_c(server)
    assert "Traceback" not in server.output
    assert "leaked" not in server.output


def test_ctrl_c_is_quiet_while_the_fork_servers_are_importing(tmp_path):
    server = serve(tmp_path)

    def has_loaded_torch(process):
        return any("libtorch" in region.path for region in process.memory_maps())

    try:
        eventually(lambda: any(map(has_loaded_torch, server.descendants("forkserver"))))
        press_ctrl_c(server)
    finally:
        server.kill()
    assert "Traceback" not in server.output


def test_a_run_keeps_to_its_share_of_the_cores_and_stops_when_asked():
    cores = torch.get_num_threads()
    running_jobs = RunningJobs()
    control = SlotControl(running_jobs)
    resources = Resources(Settings(), database=None, storage=None)
    with running_jobs.one_more():
        recorder = Recorder(resources, Job(id="job_1", fencing_token=1), control)
        with running_jobs.one_more():
            recorder.check_interrupt()
            assert torch.get_num_threads() == max(1, cores // 2)
        recorder.check_interrupt()
        assert torch.get_num_threads() == cores

        control.stop_requested.value = True
        with pytest.raises(StaleRunError):
            recorder.check_interrupt()
