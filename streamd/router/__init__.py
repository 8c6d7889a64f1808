"""`streamd route`: from the daemon's decisions to accent-specific recognisers."""
