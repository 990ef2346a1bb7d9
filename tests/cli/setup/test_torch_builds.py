"""Which PyTorch run.py installs, with stand-in wheels and a loopback index."""

import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graphicl_utils.cli.launcher.environment import Environment

from .stand_ins import make_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a build with CUDA to avoid")


@pytest.fixture
def machine(tmp_path, variables):
    """Return a function that lays out the builds on offer, and whether there is a GPU."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "cpu-index")
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def lay_out(places, gpu=False):
        for place in places:
            if place == "index":
                make_wheel(tmp_path / "index" / "torch", "torch", "2.0", needs=["cuda"])
                make_wheel(tmp_path / "near", "cuda")
            else:
                make_wheel(tmp_path / place / ("" if place == "near" else "torch"), "torch", "2.0+cpu")
        smi = tmp_path / "nvidia-smi"
        smi.write_text("#!/bin/sh\n" + ("echo GPU 0" if gpu else "exit 9"))
        smi.chmod(0o755)
        address = f"http://127.0.0.1:{server.server_port}"
        variables["PATH"] = f"{tmp_path}{os.pathsep}{variables['PATH']}"
        variables["PIP_FIND_LINKS"] += " " + (tmp_path / "near").as_uri()
        variables["PIP_INDEX_URL"] = f"{address}/ordinary"
        variables["GRAPHICL_TORCH_INDEX"] = address
        (tmp_path / "cpu-index").mkdir(exist_ok=True)
        (tmp_path / "cpu-index" / "ordinary").symlink_to(tmp_path / "index")

    yield lay_out
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("places", "gpu", "build", "notice"),
    [
        (["near", "index"], False, "2.0+cpu", False),
        (["cpu-index", "index"], False, "2.0+cpu", False),
        (["index"], False, "2.0", True),
        (["cpu-index", "index"], True, "2.0", False),
    ],
)
def test_cuda_comes_only_with_a_gpu_or_a_notice(kit, run, machine, places, gpu, build, notice):
    machine(places, gpu)
    done = run(kit, "setup", "--torch")
    assert done.returncode == 0, done.stderr
    packages = Environment(kit).site_packages()
    assert (packages / f"torch-{build}.dist-info").is_dir()
    assert (packages / "sentence_transformers.py").exists()
    assert (packages / "cuda.py").exists() == (build == "2.0")
    assert ("several GB" in done.stderr) == notice


def test_a_failed_install_suggests_doing_without(kit, run, machine):
    machine([], gpu=True)
    done = run(kit, "setup", "--torch")
    assert done.returncode == 1
    assert "--no-torch" in done.stderr
    assert run(kit, "sweep").returncode == 0
