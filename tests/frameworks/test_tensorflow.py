"""Real TensorFlow clusters on loopback."""

import os
import re
import signal

import pytest

from harness import SOURCE_DIR, alive

pytestmark = pytest.mark.tensorflow

EXAMPLE = [SOURCE_DIR / "examples/tensorflow_ps.py", "checkpoints"]
CLUSTER = "--role ps=1 --role chief=1 --role worker=1"
ASYNC = "--job-execution-mode=Async --fault-tolerant-policy=OnFailure"


def assert_learnt(chief_log):
    weights = re.search(r"final weights (.*)", chief_log)[1].split()
    assert list(map(float, weights)) == pytest.approx([3, -2, 0.5, 1], abs=0.01)


def start_step(log):
    return int(re.search(r"starts at step (\d+)", log)[1])


def wait_training(job, name):
    """Returns each instance's pid."""
    job.wait_for(lambda: "step 100 loss" in job.log(name), f"{name} to train")
    return job.instances("pid")


def test_aimasters_own_example_restarts_the_worker_alone(sandbox, tensorflow):
    job = sandbox.run(f"{CLUSTER} {ASYNC}", [tensorflow, *EXAMPLE])
    pids = wait_training(job, "worker-0")
    os.kill(pids.pop("worker-0"), signal.SIGKILL)
    job.wait_for(lambda: "starts at step" in job.log("worker-0", 1), "the worker's return")
    assert all(map(alive, pids.values()))
    assert pids.items() < job.instances("pid").items()

    assert job.wait() == 0
    [incident] = job.incidents
    assert (incident["culprits"], incident["action"]) == (["worker-0"], "restart_instance")
    assert job.instances("restarts") == {"ps-0": 0, "chief-0": 0, "worker-0": 1}
    assert start_step(job.log("worker-0", 1)) >= 100
    assert_learnt(job.log("chief-0"))
    steps = {rank["instance"]: rank["step"] for rank in job.report["ranks"]}
    assert steps["chief-0"] >= 300
    assert sandbox.processes() == []


def test_a_lost_ps_restarts_the_job_from_its_checkpoint(sandbox, tensorflow):
    flags = f"{CLUSTER} --role evaluator=1 {ASYNC} --enable-job-restart"
    job = sandbox.run(flags, [tensorflow, *EXAMPLE])
    os.kill(wait_training(job, "chief-0")["ps-0"], signal.SIGKILL)
    assert job.wait() == 0
    [incident] = job.incidents
    assert (incident["culprits"], incident["action"]) == (["ps-0"], "restart_job")
    assert start_step(job.log("chief-0", 1)) >= 50
    assert_learnt(job.log("chief-0", 1))
    assert "model-600: loss" in job.log("evaluator-0", 1)


def test_parameter_server_strategy_ends_with_its_chief(sandbox, tensorflow):
    """Its workers only serve, and never exit by themselves."""
    code = """
        import tensorflow as tf

        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        if resolver.task_type != "chief":
            cluster = resolver.cluster_spec()
            tf.distribute.Server(cluster, resolver.task_type, resolver.task_id).join()
        strategy = tf.distribute.ParameterServerStrategy(resolver)
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        with strategy.scope():
            count = tf.Variable(0)
        step = tf.function(lambda: count.assign_add(1))
        for _ in range(20):
            coordinator.schedule(step)
        coordinator.join()
        print("counted", count.numpy())
    """
    job = sandbox.run(f"{CLUSTER} {ASYNC}", sandbox.script(code, tensorflow))
    assert job.wait() == 0
    assert "counted 20" in job.log("chief-0")
    assert job.incidents == []
    assert sandbox.processes() == []


def test_a_keras_fit_that_hangs_in_its_generator_names_that_line(sandbox, tensorflow):
    code = """\
        import time, keras, numpy
        def batches():
            for _ in range(20):
                yield numpy.ones((4, 3), "f"), numpy.ones((4, 1), "f")
            time.sleep(3600)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(batches(), steps_per_epoch=100)
    """
    flags = "--enable-job-hang-detection --job-hang-interval=4 --job-startup-timeout=1h"
    job = sandbox.run(flags, sandbox.script(code, tensorflow))
    assert job.wait() == 124
    [incident] = job.incidents
    assert (incident["category"], incident["location"]) == ("loader_stuck", "train.py:5 in batches")
