"""Fixtures that every test shares."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent.parent
MIRROR = Path(os.environ.get("GRAPHICL_MIRROR") or ROOT.parent / "shared" / "data").resolve()

# A shell starts background jobs with interrupts ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run models, notebooks, installs and the browser"
    )


def pytest_collection_modifyitems(config, items):
    marks = {"opt_in"} if config.getoption("slow") else {"opt_in", "slow", "model"}
    marks = {mark for mark in marks if mark not in config.getoption("markexpr")}
    left_out = {item for item in items if marks & {mark.name for mark in item.iter_markers()}}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Give each test its own GRAPHICL_HOME, no key, and an empty mirror so that no publisher is called."""
    (tmp_path / "empty-mirror").mkdir()
    monkeypatch.setenv("GRAPHICL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GRAPHICL_MIRROR", str(tmp_path / "empty-mirror"))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets. CI must have it; elsewhere the tests that need it skip."""
    if not (MIRROR / "cora" / "node_info.csv").is_file():
        stop = pytest.fail if os.environ.get("GRAPHICL_REQUIRE_DATA") else pytest.skip
        stop("needs the real datasets: set GRAPHICL_MIRROR to a folder that holds them")
    return MIRROR


@pytest.fixture
def mirror(real_data, home, monkeypatch):
    """Point gi.load at the real datasets."""
    monkeypatch.setenv("GRAPHICL_MIRROR", str(real_data))
    return real_data


@pytest.fixture
def cora(mirror):
    import graphicl_utils as gi

    return gi.load("cora")


@pytest.fixture
def toy():
    import graphicl_utils as gi

    return gi.load("toy")
