import pytest

from scenes import make_linear_sequence, write_sequence
from utmtrack import Tracker
from utmtrack.cli import main


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("utmtrack.io.files.user_cache_path", lambda *_, **__: directory)
        directory = tmp_path_factory.mktemp("cache")
        yield


@pytest.fixture(scope="session")
def network():
    return Tracker().network


@pytest.fixture(scope="session", params=["utm-lite", "dman"])
def any_network(request, network):
    return network if request.param == "utm-lite" else Tracker(request.param).network


@pytest.fixture
def tracker(any_network):
    return Tracker(any_network, fps=10)


@pytest.fixture
def utm_tracker(network):
    """For behaviour that DMAN does not have."""
    return Tracker(network, fps=10)


@pytest.fixture
def sequence(tmp_path):
    return write_sequence(tmp_path / "data" / "walk", make_linear_sequence(8))


@pytest.fixture
def utm(capsys):
    """Return a function that runs the command, and returns its exit status, stdout and stderr."""

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_command
