"""A job as its operators see it: its events, and what it serves."""

import http.client
import json
import re

from harness import PATIENCE_S, SOURCE_DIR, read

EXAMPLES = SOURCE_DIR / "examples/monitoring"
HTTP = "--http 127.0.0.1:0"

# Would end an element, an attribute, a script, a JSON string and a label.
MARKUP = """</script><img src=x onerror=alert(1)>"},\\'&"""


def events(job, name=None):
    """The whole lines of events.jsonl."""
    found = [json.loads(line) for line in read(job.run_dir / "events.jsonl").split("\n")[:-1]]
    return [event for event in found if name in (None, event["event"])]


def wait_event(job, name, count=1):
    return job.wait_for(lambda: events(job, name)[count - 1 :], f"the event {name}")[0]


def http_address(job):
    wait_event(job, "started")
    return [event["http"] for event in events(job) if "http" in event][-1]


def request(address, path, method="GET"):
    """The response, with its body as .text."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


def parse_metrics(text):
    """{a series as it is written, less the prefix: its value}"""
    pairs = re.findall(r"^aimaster_(.*) (\S+)$", text, re.MULTILINE)
    return {series: float(value) for series, value in pairs}


def metrics(job):
    return parse_metrics(request(http_address(job), "/metrics").text)
