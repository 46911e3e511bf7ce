"""Training for any classifier, on arrays held in memory.

`recipe` and `step` do not import Lightning, so that a study is checked and priced without waiting.
"""
