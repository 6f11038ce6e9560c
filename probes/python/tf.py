"""TensorFlow 2: attaches when a server starts, and counts updates, eager or in a tf.function.

In a tf.function the optimizer runs only while it is traced. So the graph is marked then, and each
later call of a marked graph is an update.
"""

import sys
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import native
    from hooks import Args, iterations, observe

# A graph that trains, and the first optimizer or variable that it updates.
trainers: "weakref.WeakKeyDictionary[object, weakref.ref[object]]" = weakref.WeakKeyDictionary()


def is_eager() -> bool:
    return bool(sys.modules["tensorflow.python.eager.context"].executing_eagerly())


def mark_graphs(updater: object) -> None:
    """Marks the function being traced, and those that it is nested in."""
    graph = sys.modules["tensorflow.python.framework.ops"].get_default_graph()
    while graph.building_function:
        trainers.setdefault(graph, weakref.ref(updater))
        graph = graph.outer_graph


def on_update(updater: object) -> None:
    if is_eager():
        iterations.update(updater)
    else:
        mark_graphs(updater)


def before_apply(args: "Args", _kwargs: object) -> None:
    """Marks ahead of the optimizer's variables, so that the graph is known by the optimizer."""
    if not is_eager():
        mark_graphs(args[0])


def after_apply(args: "Args", _kwargs: object) -> None:
    on_update(args[0])


def after_assign_sub(args: "Args", _kwargs: object) -> None:
    """Gradient descent written by hand."""
    if args[0].trainable and not is_eager():
        mark_graphs(args[0])


def after_function(args: "Args", _kwargs: object) -> None:
    graph = args[0].graph
    if graph in trainers:
        updater = trainers[graph]()
        on_update(graph if updater is None else updater)
    else:
        native.activity()


def attach(_args: object, _kwargs: object) -> None:
    native.attach(-1, -1)


def start_serving(_args: object, _kwargs: object) -> None:
    native.set_serving(True)


def stop_serving(_first: object, _second: object) -> None:
    native.set_serving(False)


def watch_functions(module: "Any") -> None:
    observe(module.ConcreteFunction, "_call_flat", after=after_function)


def watch_variables(module: "Any") -> None:
    observe(module.BaseResourceVariable, "assign_sub", after=after_assign_sub)


def watch_v1_optimizers(module: "Any") -> None:
    observe(module.Optimizer, "apply_gradients", before_apply, after_apply)


def watch_keras_optimizers(module: "Any") -> None:
    observe(module.TFOptimizer, "apply", before_apply, after_apply)


def watch_servers(module: "Any") -> None:
    observe(module.Server, "start", before=attach)
    observe(module.Server, "join", start_serving, stop_serving, stop_serving)


def watch_context(module: "Any") -> None:
    """The distribution strategies start their servers through these."""
    observe(module.Context, "enable_collective_ops", before=attach)
    observe(module.Context, "set_server_def", before=attach)
