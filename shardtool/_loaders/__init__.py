"""Reading datasets back: the dataset object, and loaders for PyTorch and TensorFlow."""
