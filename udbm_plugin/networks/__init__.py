"""A whole model without BasicSR: building its networks, how they combine, and the files that hold them."""
