"""What stands between records and a model: batches, loss, answers, presets and ablations."""
