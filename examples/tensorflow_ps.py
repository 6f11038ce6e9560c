"""Asynchronous training on a parameter server, in plain TensorFlow.

    aimaster run --role ps=1 --role chief=1 --role worker=1 --role evaluator=1 \\
        --job-execution-mode=Async --fault-tolerant-policy=OnFailure \\
        -- python tensorflow_ps.py CHECKPOINT_DIR

Each process takes its part from TF_CONFIG; the evaluator is optional. The weights and every
trainer's step count live on the ps, so a worker that is restarted alone goes on where it was.
"""

import argparse
import json
import os
import time
from pathlib import Path

import tensorflow.compat.v1 as tf

TRUE_WEIGHTS = [[3.0], [-2.0], [0.5], [1.0]]
CHECKPOINT_STEPS = 50


class Model:
    """A linear model of made-up data, with a step count for each trainer."""

    def __init__(self, trainers: list[str]) -> None:
        self.weights = tf.get_variable("weights", initializer=tf.zeros([len(TRUE_WEIGHTS), 1]))
        self.steps = {name: tf.get_variable(name, initializer=0) for name in trainers}
        features = tf.random.normal([32, len(TRUE_WEIGHTS)])
        self.loss = tf.reduce_mean(tf.square(features @ (self.weights - TRUE_WEIGHTS)))
        self.update = tf.train.GradientDescentOptimizer(0.01).minimize(self.loss)
        self.saver = tf.train.Saver()


def prepare(session: tf.Session, model: Model, is_chief: bool, directory: Path) -> None:
    """The chief fills an empty ps, from a checkpoint if there is one. Workers wait for that."""
    missing = tf.report_uninitialized_variables()
    while session.run(missing).size:
        if not is_chief:
            time.sleep(0.2)
        elif checkpoint := tf.train.latest_checkpoint(str(directory)):
            model.saver.restore(session, checkpoint)
        else:
            session.run(tf.global_variables_initializer())


def save(session: tf.Session, model: Model, directory: Path) -> None:
    total = sum(session.run(model.steps).values())
    model.saver.save(session, str(directory / "model"), int(total), write_meta_graph=False)


def train(session: tf.Session, model: Model, name: str, steps: int, directory: Path) -> None:
    is_chief = name == "chief-0"
    count = model.steps[name].assign_add(1)
    prepare(session, model, is_chief, directory)
    step = session.run(model.steps[name])
    print(f"pid {os.getpid()} starts at step {step}", flush=True)
    while step < steps:
        _, loss, step = session.run([model.update, model.loss, count])
        time.sleep(0.02)  # Stands in for the time that a real model takes.
        if step % CHECKPOINT_STEPS == 0:
            print(f"step {step} loss {loss:.6f}", flush=True)
            if is_chief:
                save(session, model, directory)
    if is_chief:
        # The last checkpoint must hold every worker's share.
        while min(session.run(model.steps).values()) < steps:
            time.sleep(0.2)
        save(session, model, directory)
        print("final weights", *session.run(model.weights).flatten(), flush=True)


def evaluate(model: Model, steps: int, directory: Path) -> None:
    with tf.Session() as session:
        for checkpoint in tf.train.checkpoints_iterator(str(directory)):
            model.saver.restore(session, checkpoint)
            print(f"evaluated {checkpoint}: loss {session.run(model.loss):.6f}", flush=True)
            if min(session.run(model.steps).values()) >= steps:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a linear model on a parameter server.")
    parser.add_argument("directory", type=Path, help="for checkpoints; resumed from")
    parser.add_argument("--steps", type=int, default=300, help="for each trainer")
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()

    config = json.loads(os.environ["TF_CONFIG"])
    role, index = config["task"]["type"], config["task"]["index"]
    hosts = {job: config["cluster"].get(job, []) for job in ("ps", "chief", "worker")}
    trainers = [f"{job}-{i}" for job in ("chief", "worker") for i in range(len(hosts[job]))]
    tf.disable_eager_execution()
    if role == "evaluator":
        evaluate(Model(trainers), arguments.steps, directory)
        return

    cluster = tf.train.ClusterSpec({job: hosts[job] for job in hosts if hosts[job]})
    device = f"/job:{role}/task:{index}"
    # Without the filters every session would depend on every worker, and fail with any of them.
    options = tf.ConfigProto(device_filters=["/job:ps", device])
    server = tf.distribute.Server(cluster, role, index, config=options)
    if role == "ps":
        server.join()
    with tf.device(tf.train.replica_device_setter(worker_device=device, cluster=cluster)):
        model = Model(trainers)
    with tf.Session(server.target, config=options) as session:
        train(session, model, f"{role}-{index}", arguments.steps, directory)


if __name__ == "__main__":
    main()
