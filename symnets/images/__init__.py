"""From image files and arrays, as people have them, to what a model takes."""
