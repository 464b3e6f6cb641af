"""All that this adapter must look for in Keras, which gives no way to ask."""

from shardfmt.callers import instances, keras_call


def is_sharded_by_keras() -> bool:
    """Whether a `keras.distribution` divides data sets among processes. Only its own thread can see the current one."""
    distributions = instances("keras.src.distribution.distribution_lib", "Distribution")
    return any(
        getattr(each, "auto_shard_dataset", False) and getattr(each, "num_data_shards", 1) > 1 for each in distributions
    )


def keep_length_unknown() -> None:
    """Keras would cut every epoch of a data set of unknown length to that of the first. Call it during that one."""
    call = keras_call()
    iterator = None if call is None else call.f_locals.get("epoch_iterator")
    if iterator is not None and getattr(iterator, "_num_batches", 0) is None:
        iterator._num_batches = 0


def running_keras_method() -> str | None:
    call = keras_call()
    return None if call is None else call.f_code.co_name
