"""Gives a worker its device and its share of the cores, and then imports TensorFlow and Merlin, quietly."""

import logging
import os
import platform
import warnings
from collections.abc import MutableMapping

from tiercel.errors import InputError
from tiercel.frameworks.workers import Workers
from tiercel.progress import say


def claim_device(environment: MutableMapping[str, str], device: str, workers: Workers, cards: int, cores: int) -> None:
    """Set what TensorFlow reads as it starts. `cards` counts the host's GPUs."""
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    visible = [str(card) for card in range(cards)] if listed is None else listed.split(",")
    visible = [card.strip() for card in visible if card.strip() not in ("", "-1")] if cards else []
    if device == "gpu" and not visible:
        raise InputError(
            "--device gpu was asked for, but no GPU is visible. See `tiercel doctor`, or use --device cpu."
        )
    if device == "cpu" or not visible:
        environment["CUDA_VISIBLE_DEVICES"] = ""
        if workers.local_size > 1:
            threads = str(max(1, cores // workers.local_size))
            for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
                environment.setdefault(name, threads)
        return
    # A single visible card is one that the launcher has already picked for this rank.
    if len(visible) > 1 and workers.local_size > len(visible):
        raise InputError(f"{workers.local_size} workers on this host have {len(visible)} GPUs. Start one for each.")
    environment["CUDA_VISIBLE_DEVICES"] = visible[workers.local_rank % len(visible)]
    environment.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    environment.setdefault("TF_GPU_ALLOCATOR", "cuda_malloc_async")


def start_tensorflow(device: str, workers: Workers, mixed_precision: bool) -> None:
    cards = _count_cards()
    claim_device(os.environ, device, workers, cards, os.cpu_count() or 1)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    use_fast_cpu_kernels()
    for noise in (
        ".* dtype mappings did not load",
        "Initializing an NVTabular Dataset in CPU mode",
        "Converting sparse",
    ):
        warnings.filterwarnings("ignore", noise)
    warnings.filterwarnings("ignore", module="merlin|keras|horovod|dask")
    import tensorflow as tf

    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    # Listing logical devices starts the runtime, so that Merlin's import can no longer cap the card at half its memory.
    on_gpu = bool(tf.config.list_logical_devices("GPU"))
    if os.environ["CUDA_VISIBLE_DEVICES"] and not on_gpu:
        if device == "gpu":
            raise InputError("TensorFlow cannot use the GPU. See `tiercel doctor`, or use --device cpu.")
        say("warning: TensorFlow cannot use the GPU, so training runs on the CPU. See `tiercel doctor`.")
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # This rewrite would turn sums of a fixed order back into ones whose rounding varies from run to run.
    tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
    if mixed_precision and on_gpu:
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})
    elif mixed_precision:
        say("warning: `mixed_precision` needs a GPU, so training runs in float32.")
    workers.connect()


def use_fast_cpu_kernels() -> None:
    """TensorFlow 2.12 turns oneDNN on by itself only for some Intel processors; it is faster on others too."""
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _count_cards() -> int:
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return 0
