"""Options files: reading them safely, and checking them against one schema. Nothing here imports BasicSR."""
