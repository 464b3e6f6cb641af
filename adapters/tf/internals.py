"""All that this adapter must look for in Keras, which gives no way to ask."""

from shardfmt.callers import instances, keras_call


def is_sharded_by_keras() -> bool:
    """Whether a `keras.distribution` divides data sets among processes. Only its own thread can see the current one."""
    distributions = instances("keras.src.distribution.distribution_lib", "Distribution")
    return any(
        getattr(each, "auto_shard_dataset", False) and getattr(each, "num_data_shards", 1) > 1 for each in distributions
    )


def running_keras_method() -> str | None:
    call = keras_call()
    return None if call is None else call.f_code.co_name
