"""All that knows BasicSR."""
