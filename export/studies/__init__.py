"""The methods of the two studies in docs/studies.md, as recipes of `streamd train`."""
