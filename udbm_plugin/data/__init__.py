"""Image files, pairing, stores, the task mix and synthetic degradations. Images are H×W×3 uint8 RGB arrays."""
