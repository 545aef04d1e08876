"""One training step, one optimiser set-up and one checkpoint writer, whichever model is trained."""
