from tests.operating.chaos import run_chaos


def test_every_job_ends_with_one_model_through_random_kills(new_database, tmp_path):
    attempts = run_chaos(tmp_path, new_database(), jobs=16, kills=3)
    assert attempts.total() == 16
    assert max(attempts) > 1
