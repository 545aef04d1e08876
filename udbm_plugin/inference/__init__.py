"""The one path from an image to a restored image, for tensors, photo files and exports."""
