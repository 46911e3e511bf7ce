"""The stages of a study, each a function of a `Study`."""
