import pytest

from graphicl_utils.cli.installing.steps import progress

FETCHING = (
    "Collecting numpy==2 (from -r x)\nProgress 9 of 9\nCollecting scikit-learn>=1\n  Downloading x (8 MB)\n"
)


@pytest.mark.parametrize(
    ("output", "share", "doing"),
    [
        ("", None, ""),
        (FETCHING, None, "fetching scikit-learn (package 2)"),
        (FETCHING + "Progress 0 of 8\nProgress 2 of 8\n", 0.25, "fetching scikit-learn (package 2)"),
        (FETCHING + "Installing collected packages: numpy, scikit-learn\r\n", 0.5, "unpacking, 1 of 2"),
    ],
)
def test_the_bar_follows_pip(tmp_path, output, share, doing):
    for name in ("pip-23.2.1", "scikit_learn-1.9.1"):
        (tmp_path / f"{name}.dist-info").mkdir()
    assert progress(output, tmp_path) == (share, doing)
