"""Keys and signatures."""

import json
import stat

import pytest

from e2e.scenario import assert_refused
from e2e.service.dlc import KEY, KEY_NAMES, Refusal, Service, isolate, job_fields
from harness import AIMASTER, read

JOBS = "/api/v1/jobs"
BODY = json.dumps(job_fields()).encode()


@pytest.mark.slow
def test_the_sdk_is_refused_with_a_wrong_key(service):
    for config, error in [
        ({"key": (KEY[0], "wrong")}, "400 SignatureDoesNotMatch"),
        ({"key": ("other", KEY[1])}, "404 InvalidAccessKeyId.NotFound"),
        ({"signature_algorithm": "v2"}, "400 IncompleteSignature: .*HMAC-SHA1"),
    ]:
        with pytest.raises(Refusal, match=error):
            service.call("CreateJob", config=config, **job_fields())
    assert service.call("ListJobs")["TotalCount"] == 0


def test_a_request_must_be_signed_fresh_and_unchanged(service):
    request = service.sign("POST", JOBS, BODY)
    for changed, error in [
        ({**request, "headers": {}}, "IncompleteSignature"),
        ({**request, "body": BODY.replace(b"true", b"false")}, "SignatureDoesNotMatch"),
        ({**request, "url": f"{JOBS}?PageSize=1"}, "SignatureDoesNotMatch"),
        ({**request, "method": "GET"}, "SignatureDoesNotMatch"),
        ({**request, "headers": {**request["headers"], "host": "proxy"}}, "arrived as 'proxy'"),
        (service.sign("POST", JOBS, BODY, age_s=16 * 60), "InvalidTimeStamp.Expired"),
        (service.sign("POST", JOBS, BODY, age_s=-20 * 60), "InvalidTimeStamp.Expired"),
        (service.sign("POST", JOBS, BODY, unsigned=["x-acs-date"]), "x-acs-date must be"),
        (service.sign("POST", JOBS, BODY, unsigned=["x-acs-signature-nonce"]), "nonce must be"),
    ]:
        with pytest.raises(Refusal, match=error):
            service.send(**changed)
    assert service.raw("GET", JOBS, age_s=10 * 60)["TotalCount"] == 0
    assert service.send(**request)["JobId"], "a refused request has not spent the nonce"


def test_a_nonce_is_good_once_also_across_a_kill(service):
    request = service.sign("POST", JOBS, BODY)
    service.send(**request)
    for _ in range(2):
        with pytest.raises(Refusal, match="400 SignatureNonceUsed"):
            service.send(**request)
        service.restart()
    assert service.raw("GET", JOBS)["TotalCount"] == 1


def test_a_key_is_made_once_and_is_the_users_alone(sandbox):
    (sandbox.path / "state").mkdir(0o755)
    service = Service(sandbox, key=None)
    path = service.state / "access-key"
    shell = sandbox.spawn(["sh", "-c", f". {path}; printenv {' '.join(KEY_NAMES)}"])
    assert shell.wait() == 0
    service.key = shell.stdout.split()
    assert service.key[1] not in service.process.stderr
    service.kill()
    path.write_text(read(path).replace("=", '="').replace("\n", '"\r\n'))
    service.start()
    assert service.raw("GET", JOBS)["Jobs"] == []
    assert {entry.name: stat.filemode(entry.stat().st_mode) for entry in path.parent.iterdir()} == {
        "access-key": "-rw-------",
        "service.db": "-rw-------",
        "service.db-wal": "-rw-------",
        "jobs": "drwx------",
    }
    service.kill()
    path.chmod(0o644)
    line = "serve --listen 127.0.0.1:0 --state-dir state"
    assert_refused(sandbox.aimaster(line), "access-key", "chmod 600")
    assert_refused(sandbox.aimaster(line, {KEY_NAMES[0]: "id"}), "set both")


@pytest.mark.root
def test_it_listens_on_loopback_unless_told(sandbox):
    isolate(sandbox)
    service = sandbox.spawn(["unshare", "--net", AIMASTER, "serve", "--state-dir", "state"])
    service.wait_output("API at 127.0.0.1:7080")
    [listener] = read(f"/proc/{service.pid}/net/tcp").splitlines()[1:]
    assert listener.split()[1] == f"0100007F:{7080:X}"
