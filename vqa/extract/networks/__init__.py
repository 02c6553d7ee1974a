"""The frozen networks that turn frames into features."""
