import shutil

import hypothesis
import pytest
import zmq
from calls import Dealer
from support import DATA, Daemon, Listener, SoundServer

import streamd

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail where data or a program is missing"
    )


def _missing(request, reason):
    (pytest.fail if request.config.getoption("--no-skips") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data(request):
    if not (DATA / "english" / "manifest.csv").exists():
        _missing(request, f"no speech corpus in {DATA}; set STREAMD_DATA")
    return DATA


@pytest.fixture(scope="session")
def program(request):
    """Finds a program on the PATH."""
    return lambda name: shutil.which(name) or _missing(request, f"{name} is not installed")


@pytest.fixture(scope="session")
def classifier():
    return streamd.Classifier()


@pytest.fixture
def sound_server(program, tmp_path_factory):
    program("pulseaudio")
    with SoundServer(tmp_path_factory.mktemp("pulse")) as server:
        yield server


@pytest.fixture
def daemon():
    """Starts `streamd run` with the given arguments, and returns once it is ready."""
    started = []

    def start(*args, **options):
        started.append(Daemon(*args, **options))
        return started[-1].wait_until_ready()

    yield start
    for process in started:
        process.close()


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


@pytest.fixture
def dealer(context):
    """Connects a plain pyzmq sender."""
    dealers = []

    def connect(endpoint):
        dealers.append(Dealer(context, endpoint))
        return dealers[-1]

    return connect


@pytest.fixture
def listen(context):
    """Connects a plain pyzmq subscriber."""
    listeners = []

    def connect(endpoint, topic="", **socket_options):
        listeners.append(Listener(context, endpoint, topic, **socket_options))
        return listeners[-1]

    return connect


@pytest.fixture
def watched(daemon, listen):
    """Starts a daemon, and returns it with a listener whose subscription has landed."""

    def start(*args, **options):
        listener = listen((running := daemon(*args, **options)).endpoint)
        listener.until("status/")
        return running, listener

    return start
