import pytest

from tests.operating.faults import LONG
from tests.support.processes import serve
from tests.support.tables import homes


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("undisturbed"), worker_slots=1) as server:
        return server.api.history(server.api.train(server.api.upload(homes()), "rent", **LONG))
