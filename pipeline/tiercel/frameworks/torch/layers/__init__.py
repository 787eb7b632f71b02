"""The blocks that the built-in models are made of. Their weights have the shapes and the order of TensorFlow's."""
