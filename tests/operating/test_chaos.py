"""The short forms of the chaos and soak runs."""

from tests.operating.chaos import run_chaos
from tests.operating.soak import run_soak


def test_every_job_ends_with_one_model_through_random_kills(postgres, tmp_path):
    """On Postgres; SQLite meets its kills in test_faults.py."""
    attempts = run_chaos(tmp_path, postgres.new_database(), jobs=12, kills=2)
    assert attempts.total() == 12
    assert max(attempts) > 1


def test_many_clients_at_once_see_no_error(server):
    statuses, _ = run_soak(server, clients=32, seconds=1)
    assert statuses.keys() == {200, 201, 202, 204}
