"""What every part of vqa uses: errors, messages, safe file writes and hardware checks."""
