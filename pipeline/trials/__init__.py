"""One trial: what it is, how it is trained, and where it is stored. It knows nothing of Ray."""
