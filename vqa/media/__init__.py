"""Finding videos and decoding their frames. Nothing here imports torch."""
