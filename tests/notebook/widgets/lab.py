"""A notebook open in a real JupyterLab on the loopback address, driven by headless Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/extensionmanager-extension:plugin": {"enabled": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


class Lab:
    """`page` is Playwright's, and `requested` every address that it has asked for."""

    def __init__(self, page, address, notebook):
        self.page, self.address, self.notebook, self.requested = page, address, notebook, []
        page.context.on("request", lambda request: self.requested.append(request.url))
        page.on("websocket", lambda connection: self.requested.append(connection.url))

    def command(self, name, **arguments):
        self.page.evaluate("async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments])

    def run(self, cell):
        """Run a cell to its end, and return its output area."""
        self.page.evaluate("n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", cell)
        self.command("notebook:run-cell")
        return self.page.locator(".jp-Notebook .jp-Cell").nth(cell).locator(".jp-OutputArea")

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(f'body[data-jp-theme-name="JupyterLab {name}"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


@contextmanager
def open_lab(folder, cells, environment, height=1400, scale=1):
    """Yield a Lab, 1280 pixels wide, on a new notebook of these cells. All its files stay in `folder`."""
    import nbformat
    from playwright.sync_api import sync_playwright

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)
    nbformat.write(notebook, folder / "lab.ipynb")
    with _server(folder, environment) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": height}, device_scale_factor=scale)
        page.set_default_timeout(180_000)
        lab = Lab(page, address, folder / "lab.ipynb")
        page.goto(f"http://{address}/lab/tree/lab.ipynb?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'",
            polling=250,
        )
        page.wait_for_selector("#jupyterlab-splash", state="detached")
        yield lab
        browser.close()


@contextmanager
def _server(folder, environment):
    for plugin, values in SETTINGS.items():
        file = folder / "settings" / (plugin.replace(":", "/") + ".jupyterlab-settings")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values), encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex(16)
    places = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR"]
    own = {name: str(folder / name.lower()) for name in places}
    own |= {
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTER_TOKEN": token,
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0", "--LabApp.news_url=None"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly", "--LanguageServerManager.autodetect=False"]
    log = folder / "jupyter.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **own, **environment}, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 180
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start:\n{log.read_text(encoding='utf-8')}")
            time.sleep(0.3)
        yield f"127.0.0.1:{port}", token
    finally:
        server.terminate()
        server.wait()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
