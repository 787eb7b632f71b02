"""Runs the command as if the driver listed one GPU: listed_gpu.py MAJOR_CAPABILITY ARGUMENTS ...

TensorFlow's CPU stands in for it. The order of imports decides what happens, so each fake is set as its module loads.
"""

import os
import runpy
import sys
from types import SimpleNamespace

import wrapt

CAPABILITY = int(sys.argv.pop(1)), 0
os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # It is about the machine's own GPUs.


def fake_driver(nvml):
    nvml.nvmlInit, nvml.nvmlDeviceGetCount = (lambda: None), (lambda: 1)
    nvml.nvmlDeviceGetHandleByIndex = int
    nvml.nvmlDeviceGetName, nvml.nvmlDeviceGetUUID = (lambda gpu: b"Listed GPU"), (lambda gpu: b"GPU-listed")
    nvml.nvmlDeviceGetCudaComputeCapability = lambda gpu: CAPABILITY
    nvml.nvmlDeviceGetMemoryInfo = lambda gpu: SimpleNamespace(free=1 << 30, total=1 << 30)


def fake_tensorflow(tf):
    def refuse(*arguments):
        raise RuntimeError("Virtual devices cannot be modified after being initialized")

    for name in ("list_physical_devices", "list_logical_devices"):
        listing = getattr(tf.config, name)
        setattr(tf.config, name, lambda kind=None, listing=listing: listing(kind and "CPU"))
    tf.config.set_logical_device_configuration = tf.config.experimental.set_virtual_device_configuration = refuse


wrapt.register_post_import_hook(fake_driver, "pynvml")
wrapt.register_post_import_hook(fake_tensorflow, "tensorflow")
wrapt.register_post_import_hook(
    lambda nvml: setattr(nvml, "device_get_count", lambda: 1), "dask.distributed.diagnostics.nvml"
)
runpy.run_module("tiercel", run_name="__main__")
