"""What runs only on an NVIDIA GPU: Triton kernels, graph replay and search."""
