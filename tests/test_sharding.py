import numpy as np

SCRIPT = """
from jaxbasis import runtime, sharding
rows = numpy.arange(24.0).reshape(6, 4)
by_row, by_column, weights = sharding.shard(rows), sharding.shard(rows, axis=1), sharding.replicate(rows[0])
results = sharding.gather(jax.jit(lambda a, b, w: {"product": a @ w, "sum": a + b})(by_row, by_column, weights))
results["shard_shapes"] = [array.addressable_shards[0].data.shape for array in (by_row, by_column)]
results["rounded"] = [sharding.round_up(length) for length in (4, 5)]
with jax.default_device(jax.local_devices()[1]):
    single_name = runtime.device_name()
    assert sharding.shard(rows).devices() == {jax.local_devices()[1]}
results["names"] = [runtime.device_name(), single_name]
"""


def test_arrays_are_sharded_across_two_hosts_and_gathered_unchanged(run_on_devices):
    rows = np.arange(24.0).reshape(6, 4)
    for results in run_on_devices(SCRIPT, n_devices=2, n_processes=2):
        np.testing.assert_array_equal(results["product"], rows @ rows[0])
        np.testing.assert_array_equal(results["sum"], 2 * rows)
        assert results["shard_shapes"].tolist() == [[3, 4], [6, 1]]
        assert results["rounded"].tolist() == [4, 8]
        assert results["names"].tolist() == ["4 x cpu", "cpu"]
