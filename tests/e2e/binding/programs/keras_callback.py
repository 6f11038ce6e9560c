"""Two epochs of three batches, two to a step. It crashes once, after the first epoch."""

import keras
import numpy
from aimaster.keras import AimasterCallback
from notes import TIMEOUTS, crash_once, note


class Regression(keras.Sequential):
    def save_weights(self, *args, **kwargs):
        note("save")
        super().save_weights(*args, **kwargs)


class OwnOptimizer(keras.Sequential):
    """As a GAN's does, its train_step leaves `self.optimizer` alone."""

    def train_step(self, data):
        return {}


class Notes(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            crash_once()

    def on_train_batch_end(self, batch, logs=None):
        note("batch")

    def on_test_batch_end(self, batch, logs=None):
        note("validate")


def fit(kind, batches, callbacks, validation_data=None, **compile_arguments):
    model = kind([keras.Input([4]), keras.layers.Dense(1)])
    model.compile(loss="mse", **compile_arguments)
    callbacks = [AimasterCallback(**TIMEOUTS), *callbacks]
    data = numpy.ones((batches, 4)), numpy.ones((batches, 1))
    model.fit(*data, batch_size=1, epochs=2, callbacks=callbacks, validation_data=validation_data)
    assert not {"save", "save_weights"} & set(vars(model))
    return model


fit(
    Regression,
    3,
    [keras.callbacks.BackupAndRestore("backup"), Notes()],
    validation_data=(numpy.ones((1, 4)), numpy.ones((1, 1))),
    optimizer=keras.optimizers.SGD(gradient_accumulation_steps=2),
)
note("trained")

fit(keras.Sequential, 5, [Notes()], steps_per_execution=3)
note("several to a call")

fit(OwnOptimizer, 2, [Notes()])
note("own optimizer")

# With no other callback that ends batches, Keras ends them on a pool of threads.
scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=1.0)
fit(keras.Sequential, 20, [keras.callbacks.ModelCheckpoint("model.keras")], optimizer=scaled)
note(f"saved at {int(keras.saving.load_model('model.keras').optimizer.iterations.numpy())}")
