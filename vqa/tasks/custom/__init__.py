"""Models from outside the package."""
