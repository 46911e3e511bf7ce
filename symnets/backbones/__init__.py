"""Pretrained networks: their files, their features, and a cache of those."""
