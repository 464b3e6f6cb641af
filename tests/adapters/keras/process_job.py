"""One of two JAX processes under `keras.distribution`. It prints the records that Keras takes from each data set."""

import json
import os
import sys

import jax
import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters import get_data_adapter

import adapters.keras
import adapters.tf
import shardfmt

rank = int(os.environ["RANK"])
address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate")
data = shardfmt.open(sys.argv[1])[:96]
OPTIONS = {"batch_size": 8, "shuffle": True, "drop_last": True, "fields": "x", "target": "id"}
PLACE = {"rank": rank, "world_size": 2}
early = {
    "TensorFlow": adapters.tf.dataset(data, **OPTIONS),
    "TensorFlow with ranks": adapters.tf.dataset(data, **OPTIONS, **PLACE),
    "Keras": adapters.keras.dataset(data, **OPTIONS),
    "Keras with ranks": adapters.keras.dataset(data, **OPTIONS, **PLACE),
    "Keras with an odd record": adapters.keras.dataset(data[:95], **OPTIONS | {"drop_last": False}),
}
keras.distribution.set_distribution(distribution := keras.distribution.DataParallel())


def taken(dataset):
    """As `fit` takes an epoch. A step would make the processes connect to each other on every network interface."""
    try:
        adapter = get_data_adapter(dataset, shuffle=isinstance(dataset, keras.utils.PyDataset))
        adapter.on_epoch_begin()
        return [np.asarray(ids).tolist() for _, ids in adapter.get_numpy_iterator()]
    except (shardfmt.UsageError, tf.errors.OpError) as error:
        return str(error)


seen = {name: taken(dataset) for name, dataset in early.items()}
distribution.auto_shard_dataset = False
for name, adapter in (("TensorFlow", adapters.tf), ("Keras", adapters.keras)):
    seen[f"{name} with ranks alone"] = taken(adapter.dataset(data, **OPTIONS, **PLACE))
print(json.dumps(seen), flush=True)
