"""One worker of a tf.distribute job. It prints the batches that it got in each of two epochs."""

import json
import os
import sys

import tensorflow as tf

import adapters.tf

if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def make(context):
    place = {"rank": context.input_pipeline_id, "world_size": context.num_input_pipelines}
    return adapters.tf.dataset(sys.argv[1], batch_size=4, shuffle=True, fields="id", **place)


@tf.function
def count(batch):
    return strategy.reduce("SUM", strategy.run(tf.size, [batch]), axis=None)


with strategy.scope():
    batches = strategy.distribute_datasets_from_function(make)
epochs = []
for _ in range(2):
    steps = [(int(count(batch)), strategy.experimental_local_results(batch)) for batch in batches]
    epochs.append(
        [sum(total for total, _ in steps), [i for _, parts in steps for p in parts for i in p.numpy().tolist()]]
    )
print(json.dumps(epochs))
