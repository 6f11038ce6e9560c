"""Headless Chromium, driven over its DevTools pipe. It can reach nothing but loopback."""

import base64
import json
import os
import socket
from pathlib import Path

from harness import PATIENCE_S, wait_for

FLAGS = [
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-extensions", "--disable-breakpad", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser:
    def __init__(self, sandbox):
        self.pipe, theirs = socket.socketpair()
        self.pipe.settimeout(PATIENCE_S)
        home = sandbox.path / "browser"
        with theirs:
            wrapper = ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh"]
            command = [*wrapper, "chromium", *FLAGS, f"--user-data-dir={home}"]
            self.process = sandbox.spawn(command, {"HOME": home}, stdin=theirs)
        self.unread = b""
        self.calls = 0
        self.news = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1280, 900)

    def receive(self):
        while b"\0" not in self.unread:
            piece = self.pipe.recv(1 << 20)
            assert piece, f"Chromium has gone: {self.process.stderr}"
            self.unread += piece
        text, _, self.unread = self.unread.partition(b"\0")
        return json.loads(text)

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.pipe.sendall(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            self.news.append(message)
        assert "error" not in message, message
        return message["result"]

    def heard(self, method):
        self.evaluate("0")
        return [message["params"] for message in self.news if message.get("method") == method]

    def requests(self):
        """The addresses that pages have asked for."""
        urls = [entry["request"]["url"] for entry in self.heard("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def open(self, url):
        self.news.clear()
        self.call("Page.navigate", url=url)
        wait_for(lambda: self.heard("Page.loadEventFired"), "the page to load")

    def evaluate(self, code):
        result = self.call("Runtime.evaluate", expression=code, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        """What each element that matches shows to a reader."""
        matches = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(
            f"{matches}.map((element) => element.innerText ?? element.textContent)"
        )

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def wait_text(self, selector, text):
        def shown():
            assert not self.heard("Runtime.exceptionThrown")
            return text in self.text(selector)

        wait_for(shown, f"{text!r} in {selector}")

    def point(self, selector, x=None, y=None):
        """Moves the pointer to a place in an element, by default its middle."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        place = {
            "x": box["x"] + (box["width"] / 2 if x is None else x),
            "y": box["y"] + (box["height"] / 2 if y is None else y),
        }
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector, x=None, y=None):
        place = self.point(selector, x, y)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def resize(self, width, height, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def use_scheme(self, name):
        features = [{"name": "prefers-color-scheme", "value": name}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def close(self):
        """Chromium exits when its pipe closes."""
        self.pipe.close()
        self.process.wait()
