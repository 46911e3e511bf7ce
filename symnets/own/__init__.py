"""A user's own model: finding its files, noticing which it uses, and running a copy of them."""
