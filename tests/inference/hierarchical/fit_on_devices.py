"""One process of a sharded fit: OUT DEVICES [PORT PROCESS]. Devices are fixed when JAX starts, so tests run this."""

import sys

import jax
import numpy as np

import preshape as ps


def fit(devices):
    rng = np.random.default_rng(0)
    landmarks = rng.normal(size=(5, 2)) + 0.05 * rng.normal(size=(15, 5, 2))
    model = ps.HierarchicalShapeModel("landmarks", target_ess=50, devices=devices, random_state=0)
    model.fit(landmarks, np.arange(15) % 2)
    log_likelihood = model.posterior_["log_likelihood"]["points"].mean().to_numpy() / 1000
    return np.concatenate(
        [x.ravel() for x in (model.shapes_, model.group_means_, model.group_covariances_, log_likelihood)]
    )


if __name__ == "__main__":
    out, devices, *cluster = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, 2, int(cluster[1]), **options)
    assert jax.device_count() == 2
    np.save(out, fit("all"))
