"""Stage one: videos and annotation files in, a feature store out."""
