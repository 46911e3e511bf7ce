"""A saved model: its description, its loading, and the labelling of images with it."""
