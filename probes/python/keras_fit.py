"""Keras, on any backend: each batch of `fit` is a step, and any other batch is activity."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import native
    from hooks import Args, Keywords, argument, observe


class Batches:
    """Counts the batches that the backend's probe has not: with steps_per_execution, most."""

    first = 0
    counted_before = 0

    def begin(self, args: "Args", kwargs: "Keywords") -> None:
        self.first = argument(args, kwargs, 1, "batch")
        self.counted_before = native.counted()

    def end(self, args: "Args", kwargs: "Keywords") -> None:
        batches = argument(args, kwargs, 1, "batch") - self.first + 1
        missed = batches - (native.counted() - self.counted_before)
        if missed > 0:
            native.count_steps(missed)


def watch_callbacks(module: "Any") -> None:
    batches = Batches()
    observe(module.CallbackList, "on_train_batch_begin", before=batches.begin)
    observe(module.CallbackList, "on_train_batch_end", before=batches.end)
    observe(module.CallbackList, "on_test_batch_end", before=native.activity)
    observe(module.CallbackList, "on_predict_batch_end", before=native.activity)
