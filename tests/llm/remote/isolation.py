"""Ray and vLLM look up outside addresses as they start, so tests run them where only loopback exists."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.conftest import ROOT

OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
QUIET = {"VLLM_NO_USAGE_STATS": "1", "RAY_USAGE_STATS_ENABLED": "0"}
UNSHARE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def need_namespace():
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs a loopback-only network namespace: Linux, with `unshare --net` allowed and `ip`")


def run_isolated(command, log, timeout, **defaults):
    """Run a command in a namespace of its own, and end whatever it leaves behind."""
    need_namespace()
    env = {**defaults, **os.environ, **OFFLINE, **QUIET, "PYTHONPATH": str(ROOT)}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*UNSHARE, *map(str, command)], env=env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        assert process.wait(timeout) == 0, log.read_text(encoding="utf-8", errors="replace")[-6000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
