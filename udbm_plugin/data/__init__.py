"""`AiODataset`: files, pairing, stores, the task mix and degradations. Images are H×W×3 uint8 RGB arrays."""
