"""Which code a result depends on: digests, revisions, and the files of a user's model."""
