import shutil
import signal
from contextlib import ExitStack, closing

import hypothesis
import pytest
import zmq
from asr import Recorder, Router
from calls import Dealer
from support import DATA, Daemon, Listener, SoundServer, write_toy_model

import streamd

# A shell's background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("quick")
_SLOWEST = "test_training.py", "test_install.py", "test_accuracy.py", "test_studies.py"


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail where data or a program is missing"
    )


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.name not in _SLOWEST)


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
def own():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def daemon(own):
    """Starts `streamd run` with the given arguments, and returns once it is ready."""
    return lambda *args, **options: own(Daemon(*args, **options)).wait_until_ready()


@pytest.fixture
def router(own):
    """Likewise `streamd route`, beside the daemon that is its first argument."""
    return lambda *args, **options: own(Router(*args, **options)).wait_until_ready()


@pytest.fixture
def recorder(own):
    return lambda *args: own(Recorder(*args))


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


@pytest.fixture
def dealer(context):
    """Connects a plain pyzmq sender."""
    dealers = []

    def connect(endpoint, **socket_options):
        dealers.append(Dealer(context, endpoint, **socket_options))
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
def toy(tmp_path):
    return write_toy_model(tmp_path / "toy")


@pytest.fixture
def watched(daemon, listen):
    """Starts a daemon, and returns it with a listener whose subscription has landed."""

    def start(*args, **options):
        listener = listen((running := daemon(*args, **options)).endpoint)
        listener.until("status/")
        return running, listener

    return start
