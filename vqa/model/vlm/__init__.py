"""Running any image-text-to-text model of `transformers`, with a video's tokens computed once."""
