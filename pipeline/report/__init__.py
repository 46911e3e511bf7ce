"""From a table of results to curves, ratios and a page. Imports neither torch nor Ray."""
