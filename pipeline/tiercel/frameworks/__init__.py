"""TensorFlow and PyTorch, behind one interface."""
