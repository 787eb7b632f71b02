"""The training stage. It reaches TensorFlow and PyTorch only through `frameworks.interface`."""
