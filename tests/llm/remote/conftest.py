import pytest

import graphicl_utils as gi
from tests.fakes import save_tiny_model

from .server import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def connect(server):
    """Connect to the loopback server."""
    return lambda **options: gi.connect("openai:m", base_url=server.url, **options)


@pytest.fixture
def task(toy):
    return gi.NodeClassification(toy, embeddings="tfidf")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))
