"""The declared dependencies, the pins and the wheel agree with the package."""

import ast
import os
import subprocess
import sys
import tomllib
import zipfile

import pytest
from packaging.requirements import Requirement

from graphicl_utils.cli.installing import requirements
from graphicl_utils.errors import SettingError

from .stand_ins import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DECLARED = [
    *PROJECT["dependencies"],
    *(r for lines in PROJECT["optional-dependencies"].values() for r in lines),
]
PACKAGES = {"bs4": "beautifulsoup4", "sklearn": "scikit-learn"}
RUN_AS_PROGRAMS = {"ipykernel", "jupyterlab", "papermill", "vllm"}


def imported():
    for path in (ROOT / "graphicl_utils").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module=module, level=0):
                    yield module
                case ast.Call(func=ast.Name(id="require"), args=[ast.Constant(value=module), *_]):
                    yield module


def test_the_dependencies_are_exactly_what_the_package_imports():
    modules = {module.partition(".")[0] for module in imported()} - {
        *sys.stdlib_module_names,
        "graphicl_utils",
    }
    used = {requirements.name_of(PACKAGES.get(module, module)) for module in modules}
    assert used | RUN_AS_PROGRAMS == set(map(requirements.name_of, DECLARED))


def test_every_dependency_has_a_pin_within_its_bounds():
    lines = [
        *requirements.wanted(ROOT),
        *(pin for pins in requirements.extras(ROOT).values() for pin in pins),
    ]
    pins = dict(line.split("==") for line in lines)
    assert set(pins) == set(map(requirements.name_of, DECLARED))
    for declared in map(Requirement, DECLARED):
        assert pins[declared.name] in declared.specifier


def test_an_extra_may_have_a_hyphen_several_pins_and_a_pin_of_another(tmp_path):
    pins = "torch==2\n# [gnn] geometric==1\n# [graph-llm] peft==1\n# [graph-llm] geometric==1\n"
    (tmp_path / "requirements.txt").write_text(pins)
    assert requirements.wanted(tmp_path, ["graph-llm"]) == ["torch==2", "peft==1", "geometric==1"]
    assert requirements.wanted(tmp_path, ["graph-llm", "gnn"]) == ["torch==2", "geometric==1", "peft==1"]
    with pytest.raises(SettingError, match="setup graph-llm --torch"):
        requirements.wanted(tmp_path, ["graph-llm"], torch=False)


def test_vllm_is_left_to_choose_torch_and_transformers():
    names = set(map(requirements.name_of, requirements.wanted(ROOT, ["vllm"])))
    assert "vllm" in names
    assert not names & {"torch", "transformers"}
    bounds = {declared.name: declared.specifier for declared in map(Requirement, DECLARED)}
    assert "2.14.0" in bounds["torch"]
    assert "5.25.0" in bounds["transformers"]


def test_run_py_needs_only_the_standard_library():
    done = subprocess.run([sys.executable, "-IS", ROOT / "run.py", "--help"], capture_output=True, text=True)
    assert done.stdout.startswith("usage:"), done.stderr


@pytest.mark.slow
def test_the_wheel_holds_every_data_file_and_runs_outside_the_checkout(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    (built,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(built) as wheel:
        held = set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    files = (path for path in (ROOT / "graphicl_utils").rglob("*.*") if path.name[0] != ".")
    assert {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts} <= held

    variables = {name: value for name, value in os.environ.items() if name != "GRAPHICL_HOME"}
    code = "import graphicl_utils.files as f, platformdirs as p; print(f.home().is_relative_to(p.user_cache_path()))"
    said = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "site", env=variables, text=True
    )
    assert said.strip() == "True"
