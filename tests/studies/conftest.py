from tests.evaluation.conftest import task  # noqa: F401
