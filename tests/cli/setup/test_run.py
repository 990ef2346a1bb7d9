"""run.py, as a process, on a stand-in kit with real venvs and pip."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from graphicl_utils.cli.installing import obstacle
from graphicl_utils.cli.installing.environment import Environment

from .stand_ins import make_kit

pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals or shells")


def report(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def alpha(kit):
    return subprocess.check_output([Environment(kit).scripts / "alpha"], text=True).strip()


def test_options_go_to_sweep_from_any_folder_and_nothing_is_installed_twice(installed, run, tmp_path):
    done = run(installed, "--n", "3", "--dataset", "my nodes.csv", cwd=tmp_path)
    seen = report(done)
    assert seen["arguments"] == ["sweep", "--n", "3", "--dataset", "my nodes.csv"]
    assert Path(seen["cwd"]) == tmp_path
    assert Path(seen["prefix"]) == installed / ".venv"
    assert done.stderr == ""


def test_a_word_is_a_subcommand_and_its_exit_code_comes_back(installed, run):
    done = run(installed, "prepare", "fail")
    assert (done.returncode, json.loads(done.stdout)["arguments"]) == (7, ["prepare", "fail"])


def test_with_no_torch_the_bare_command_says_what_works(installed, run):
    assert report(run(installed))["arguments"] == ["check"]


@posix
def test_ctrl_c_reaches_the_child(installed, variables):
    command = [sys.executable, installed / "run.py", "sweep", "wait"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 42


def test_lab_uses_this_environment_and_asks_for_no_news(installed, run):
    seen = report(run(installed, "lab", "--no-browser"))
    assert seen["module"] == "jupyterlab"
    assert {"--LabApp.news_url=None", "--no-browser"} <= set(seen["arguments"])
    assert f"--ServerApp.root_dir={installed}" in seen["arguments"]
    assert seen["variables"]["JUPYTER_PATH"].startswith(str(installed / ".venv"))
    assert seen["variables"]["PATH"].startswith(str(Environment(installed).scripts))


def test_test_adds_its_requirements_and_runs_in_the_kit(kit, run):
    seen = report(run(kit, "test", "-k", "a or b"))
    assert (seen["module"], seen["arguments"], Path(seen["cwd"])) == ("pytest", ["-k", "a or b"], kit)
    assert run(kit, "sweep").stderr == ""


def test_a_moved_folder_works_without_reinstalling(kit, run, variables, installed):
    del variables["PIP_FIND_LINKS"]
    assert Path(report(run(kit, "sweep"))["kit"]).is_relative_to(kit)
    assert alpha(kit) == "1"
    assert os.fsencode(installed) not in (Environment(kit).scripts / "activate").read_bytes()
    again = kit.rename(kit.with_name("again"))
    assert Path(report(run(again, "sweep"))["kit"]).is_relative_to(again)
    assert alpha(again) == "1"


def test_a_changed_pin_reinstalls_and_a_changed_comment_does_not(kit, run):
    file = kit / "requirements.txt"
    file.write_text(file.read_text().replace("a comment", "another"))
    assert "Installing" not in run(kit, "setup").stderr
    file.write_text(file.read_text().replace("alpha==1", "alpha==2"))
    assert run(kit, "setup").returncode == 0
    assert alpha(kit) == "2"


def test_an_environment_from_the_first_release_is_taken_as_it_is(kit, run):
    state = {"version": 1, "folder": str(kit / ".venv"), "made_here": True, "torch": False, "extras": []}
    state |= {"packages": ["alpha==1", "jupyterlab==1"], "project": '["1", null]'}
    (kit / ".venv" / "graphicl.json").write_text(json.dumps(state))
    done = run(kit, "sweep")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_half_written_package_is_installed_again(kit, run):
    env = Environment(kit)
    env.remember(env.state()._replace(packages=[]))
    (env.site_packages() / "alpha.py").unlink()
    (env.site_packages() / "alpha-1.dist-info" / "INSTALLER").unlink()
    assert run(kit, "setup").returncode == 0
    assert alpha(kit) == "1"


def test_an_environment_whose_python_is_gone_is_rebuilt_with_the_same_choices(kit, run):
    Environment(kit).python.unlink()
    assert run(kit, "setup").returncode == 0
    assert alpha(kit) == "1"
    assert not Environment(kit).state().torch


def test_an_extra_that_failed_is_not_tried_on_every_later_run(kit, run):
    done = run(kit, "setup", "ray")
    assert done.returncode == 1
    assert "No matching distribution found for absent==1" in done.stderr
    assert str(Environment(kit).log) in done.stderr
    assert "Requirement already satisfied" in Environment(kit).log.read_text()
    assert "Requirement already satisfied" not in done.stderr
    assert report(run(kit, "sweep"))["arguments"] == ["sweep"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tset"], "Did you mean 'test'?"),
        (["setup", "gnm"], "Did you mean 'gnn'?"),
        (["setup", "gnn", "--no-torch"], "needs PyTorch"),
    ],
)
def test_a_mistake_shows_before_anything_is_installed(fresh, run, arguments, message):
    done = run(fresh, *arguments)
    assert done.returncode == 1
    assert message in done.stderr
    assert not (fresh / ".venv").exists()


@pytest.mark.parametrize("sign", ["conda-meta/history", "an unusable Python"])
def test_the_users_own_unusable_environment_is_not_wiped(fresh, run, sign):
    env = Environment(fresh)
    for path in (env.folder / "lib" / "mine.py", env.folder / sign if "conda" in sign else env.python):
        path.parent.mkdir(parents=True)
        path.touch()
    done = run(fresh, "setup")
    assert done.returncode == 1
    assert "Rename or delete it" in done.stderr
    assert (env.folder / "lib" / "mine.py").exists()


def test_help_and_check_install_nothing(fresh, run):
    assert "lab" in run(fresh, "--help").stdout
    done = run(fresh, "check")
    assert done.returncode == 1
    assert "MISSING  Packages" in done.stdout
    assert "python run.py setup" in done.stdout
    assert not (fresh / ".venv").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sys.version_info = (3, 10, 0)", "3.11 or newer"),
        ("sys.modules['venv'] = None", "apt install"),
        ("sys.modules['ensurepip'] = None", "python3-venv"),
    ],
)
def test_an_unfit_python_gets_a_remedy(fresh, variables, change, message):
    code = f"import runpy, sys; {change}; runpy.run_path('run.py', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=fresh, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="stands Linux's limit on a path in for that of Windows")
def test_a_folder_too_deep_for_the_packages_is_refused_before_anything_is_made(tmp_path, run):
    deep = tmp_path
    while len(str(deep)) < 3910:  # Here a path may have 4,095 characters.
        deep /= "d" * min(200, 3910 - len(str(deep)))
    kit = make_kit(deep, "torch==2.0")
    done = run(kit, "setup")
    assert done.returncode == 1
    assert "at most 67 characters" in done.stderr
    assert not (kit / ".venv").exists()
    assert "MISSING  A place to install" in run(kit, "check").stdout
    assert not obstacle(Environment(kit), torch=False)


def test_a_second_run_waits_for_the_first(kit, variables):
    command = [sys.executable, kit / "run.py", "setup"]
    with Environment(kit).locked():
        process = subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)
        assert "Waiting" in process.stderr.readline()
    process.communicate()
    assert process.returncode == 0
