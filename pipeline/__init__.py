"""Studies, from data to report. Installed, this is `symnets.pipeline`."""
