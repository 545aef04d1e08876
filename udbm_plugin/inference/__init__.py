"""The one path from an image to a restored image, and the files that hold its weights."""
