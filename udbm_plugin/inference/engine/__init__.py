"""A faster way to run our U-Net for inference. `fit` decides whether it computes the network's function."""
