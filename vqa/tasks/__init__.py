"""Tasks connect each model to the rest of vqa: its presets, batches, loss and answers."""
