"""A job long enough to interrupt, and the check that an interruption changed nothing."""

from tests.support.processes import eventually
from tests.support.tables import homes

EPOCHS = 1500
LONG = {"training": {"optimizer": "sgd", "epochs": EPOCHS, "batch_size": 10, "momentum": 0.5}}
QUICK_RECOVERY = {"checkpoint_interval": 0.1, "worker_timeout": 3}


def wait_for_progress(api, job, beyond=0):
    """Wait until the job has gone on past a checkpoint or two, and return it."""

    def advanced():
        now = api.job(job)
        assert now["status"] in ("queued", "running"), now
        has_advanced = now["status"] == "running" and now["progress"]["epoch"] > beyond + 30
        return now if has_advanced else None

    return eventually(advanced)


def assert_same_as_undisturbed(api, job, undisturbed):
    """`undisturbed` is the history of the same job when nothing went wrong."""
    job = api.wait(job)
    assert [item["epoch"] for item in undisturbed] == list(range(1, EPOCHS + 1))
    assert api.history(job) == undisturbed
    models = [model for model in api.read("/models")["items"] if model["job_id"] == job["id"]]
    assert [model["id"] for model in models] == [job["model_id"]]
    return job


def undisturbed_history(api):
    return api.history(api.train(api.upload(homes()), "rent", **LONG))


def trainer_of(server, job):
    """The child that runs a job, by the process id that the worker logged for it."""
    starts = [line for line in server.log() if line["event"] == "job started"]
    pid = [line["pid"] for line in starts if line["job_id"] == job["id"]][-1]
    return next(child for child in server.trainers() if child.pid == pid)
