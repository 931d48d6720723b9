"""Reports in headless Chromium, driven through its DevTools pipe. Only local files are opened."""

import json
import os
import select
import shutil
import subprocess
import time

import pytest

import steadfit as sf

pytestmark = pytest.mark.browser

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
TIMEOUT_SECONDS = 90


class Browser:
    """One tab, and every event that it has sent."""

    def __init__(self, process):
        self.process, self.events, self.buffer, self.request_id, self.session = (
            process,
            [],
            b"",
            0,
            {},
        )
        tab = self.send_command("Target.createTarget", url="about:blank")
        self.session = self.send_command("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send_command(f"{domain}.enable")
        metrics = {"width": 1000, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.send_command("Emulation.setDeviceMetricsOverride", **metrics)

    def send_command(self, method, **params):
        self.request_id += 1
        request = {"id": self.request_id, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive_message()).get("id") != self.request_id:
            self.events.append(message)
        return message["result"]

    def receive_message(self):
        while b"\0" not in self.buffer:
            assert select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0], (
                "Timed out reading from Chromium"
            )
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium closed its pipe"
            self.buffer += chunk
        message, self.buffer = self.buffer.split(b"\0", 1)
        return json.loads(message)

    def evaluate(self, expression):
        reply = self.send_command("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply["result"].get("value")

    def wait_until(self, expression):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, f"Timed out waiting for: {expression}"
            time.sleep(0.1)

    def open_file(self, path):
        self.send_command("Page.navigate", url=path.as_uri())
        self.wait_until("location.protocol == 'file:' && document.readyState == 'complete'")

    def scroll_to_center(self, element):
        """Scroll to an element, and return the viewport coordinates of its center."""
        return self.evaluate(
            f"{{ const e = {element}; e.scrollIntoView({{block: 'center'}});"
            "const b = e.getBoundingClientRect(); [b.x + b.width / 2, b.y + b.height / 2] }"
        )

    def get_tooltip_at(self, x, y):
        self.send_command("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return self.evaluate(
            "{ const e = document.getElementById('tooltip'); !e.hidden && e.innerText }"
        )

    def get_events(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def get_errors(self):
        logged = [p for p in self.get_events("Log.entryAdded") if p["entry"]["level"] == "error"]
        printed = [p for p in self.get_events("Runtime.consoleAPICalled") if p["type"] == "error"]
        return logged + printed + self.get_events("Runtime.exceptionThrown")

    def get_request_urls(self):
        urls = [p["request"]["url"] for p in self.get_events("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith(("data:", "blob:"))]


@pytest.fixture
def browser(tmp_path):
    executable = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert executable, "Install Chromium, or set CHROMIUM to its path."
    sandbox_flags = (
        ["--no-sandbox"] if os.geteuid() == 0 else []
    )  # Chromium will not start as root otherwise.
    # Chromium reads its commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", executable]
    command += [*CHROMIUM_FLAGS, *sandbox_flags, f"--user-data-dir={tmp_path / 'profile'}"]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()


def test_report_loads_without_errors_and_tooltips_show_row_labels(browser, tmp_path):
    data = sf.datasets.load("hbk").reset_index(drop=True)
    name = "<img src=x onerror=alert(1)>"
    search = sf.forward_search(sf.lm("Y ~ X1 + X2 + X3", data.rename(index={0: name})))
    search.report(tmp_path / "report.html")
    browser.open_file(tmp_path / "report.html")

    # The residual diagnostics draw flagged rows as diamonds. Each tooltip must show its label.
    figure = "[...document.querySelectorAll('figure')].find(f => /Residual diag/.test(f.innerText))"
    diamonds = f"{figure}.querySelectorAll('[style*=\"fill: #d55e00\"]:not(text)')"
    tooltips = {
        browser.get_tooltip_at(*browser.scroll_to_center(f"{diamonds}[{k}]")) for k in range(10)
    }
    assert tooltips == {f"Row {label}" for label in search.outliers}
    assert f"Row {name}" in tooltips
    assert browser.get_tooltip_at(2, 2) is False

    assert browser.evaluate("document.querySelectorAll('img').length") == 0
    assert browser.get_errors() == []
    assert browser.get_request_urls() == [(tmp_path / "report.html").as_uri()]
    assert browser.send_command("Page.printToPDF")["data"].startswith("JVBER")  # "%PDF" in base 64.


def test_surface_rotates_offline(browser, tmp_path):
    sf.wps("loss ~ dd(hard, tens)", sf.datasets.load("rubber")).report(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 5_000_000
    browser.open_file(tmp_path / "report.html")
    plot = "document.querySelector('.interactive .js-plotly-plot')"
    browser.wait_until(f"!!{plot}?.querySelector('canvas')")
    eye = f"JSON.stringify({plot}._fullLayout.scene._scene.getCamera().eye)"
    before, (x, y) = browser.evaluate(eye), browser.scroll_to_center(plot)
    for event_type, shift in [
        ("Moved", 0),
        ("Pressed", 0),
        ("Moved", 60),
        ("Moved", 120),
        ("Released", 120),
    ]:
        buttons = int(event_type == "Pressed" or (event_type == "Moved" and shift > 0))
        mouse = {"x": x + shift, "y": y, "button": "left", "buttons": buttons}
        browser.send_command("Input.dispatchMouseEvent", type=f"mouse{event_type}", **mouse)
    browser.wait_until(f"{eye} != {json.dumps(before)}")
    assert browser.get_errors() == []
    assert browser.get_request_urls() == [(tmp_path / "report.html").as_uri()]
