"""Gathering wheels for other platforms with the real uv and pip, from stand-in wheels."""

import json
import os
import shutil
import sys
import sysconfig

import pytest

from graphicl_utils.cli.launcher.environment import Environment
from graphicl_utils.cli.offline import closure, manifest, wheels
from graphicl_utils.cli.offline.bundling import Bundle
from graphicl_utils.cli.offline.targets import PLATFORMS, Target
from graphicl_utils.errors import DataError

from .stand_ins import closed_world, make_kit, make_wheel

WINDOWS, LINUX = Target("windows", "3.12"), Target("linux", "3.12")


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Return a function that adds a wheel to the only place where pip and uv can look."""
    pytest.importorskip("uv")
    folder = tmp_path / "offered"
    variables = closed_world(folder)
    for name in set(os.environ) - set(variables):
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return lambda *wheel, **more: make_wheel(folder, *wheel, **more)


def names(found):
    return sorted(wheel.name.split("-")[0] for wheel in found)


def test_each_platform_gets_its_own_dependencies_and_no_cuda(tmp_path, offer):
    kit = make_kit(tmp_path / "kit", "app==1\nsentence-transformers==1\ntorch==2.0\n")
    offer("app", needs=['colour; sys_platform == "win32"', 'pty; os_name == "posix"'])
    offer("sentence-transformers", needs=["torch"])
    offer("torch", "2.0", ["maths", 'cuda; sys_platform == "linux"'], "cp312-cp312-win_amd64")
    offer("torch", "2.0", ["maths", "cuda"], "cp312-cp312-manylinux_2_28_x86_64")
    for name in ("colour", "pty", "maths", "cuda"):
        offer(name)
    folder = tmp_path / "wheels"
    on_windows = wheels.gather(kit, folder, WINDOWS)
    assert names(on_windows) == ["app", "colour", "maths", "sentence_transformers", "torch"]
    assert names(wheels.gather(kit, folder, LINUX)) == ["app", "pty"]

    offer("torch", "2.0+cpu", ["maths"], "cp312-cp312-manylinux_2_28_x86_64")
    assert names(wheels.gather(kit, folder, LINUX)) == [
        "app",
        "maths",
        "pty",
        "sentence_transformers",
        "torch",
    ]
    assert not list(folder.glob("cuda*"))

    shutil.rmtree(tmp_path / "offered")
    assert wheels.gather(kit, folder, WINDOWS) == on_windows


def test_a_package_with_no_wheel_for_the_platform_is_named(tmp_path, offer):
    offer("native", tag="cp312-cp312-manylinux2014_x86_64")
    with pytest.raises(DataError, match=r"(?s)windows-3\.12.*native"):
        wheels.gather(make_kit(tmp_path / "kit", "native==1"), tmp_path / "wheels", WINDOWS)


def test_closure_follows_markers_extras_versions_and_tags(tmp_path):
    found = [
        make_wheel(tmp_path, "app", needs=["lib[more]", 'colour; os_name == "nt"', "native", "old>=2"]),
        make_wheel(tmp_path, "lib", needs=['wanted; extra == "more"', 'unwanted; extra == "other"']),
        make_wheel(tmp_path, "native", tag="cp39-abi3-manylinux1_x86_64"),
        make_wheel(tmp_path, "old"),
    ]
    assert closure.unmet(["app"], found, LINUX) == ["old>=2", "wanted"]
    assert closure.unmet(["app"], found, WINDOWS) == ["colour", "native", "old>=2", "wanted"]


@pytest.mark.skipif(manifest.this_platform() not in PLATFORMS, reason="bundles do not serve this platform")
def test_a_bundle_installs_from_its_own_wheels_and_goes_on_without_torch(tmp_path, offer, run, variables):
    offer("alpha")
    kit = make_kit(tmp_path / "kit", "alpha==1\nsentence-transformers==1\ntorch==2.0\n")
    bundle = Bundle(kit, tmp_path / "the stick")
    bundle.add_wheels(Target(manifest.this_platform(), sysconfig.get_python_version()), with_torch=True)
    bundle.manifest.models = ["some/model"]
    bundle.finish()
    del variables["PIP_FIND_LINKS"]

    done = run(bundle.folder, "sweep")
    assert done.returncode == 0, done.stderr
    assert "goes on without" in done.stderr
    assert (Environment(bundle.folder).site_packages() / "alpha.py").exists()
    assert json.loads(done.stdout)["variables"]["HF_HUB_CACHE"] == str(bundle.folder / "data" / "models")
    variables["GRAPHICL_HOME"] = sys.prefix
    assert "GRAPHICL_HOME is set" in run(bundle.folder, "sweep").stderr
