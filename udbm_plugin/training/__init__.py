"""The parts that the models train with: losses, optimisers, rates, the EMA, progress and saved states."""
