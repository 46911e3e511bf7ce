"""Advice from images and few labels: which symmetry they have, and which to label next."""
