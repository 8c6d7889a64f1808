"""Model folders, and running their networks."""
