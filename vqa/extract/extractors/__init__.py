"""The feature extractors: one file for each, and `table`, through which all else finds them."""
