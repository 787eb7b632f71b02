"""What runs only on an NVIDIA card: Triton kernels, graph replay and search."""
