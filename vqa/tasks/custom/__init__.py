"""Custom models: those that users write as a subclass of `vqa.Model`."""
