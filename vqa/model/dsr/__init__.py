"""DSR: Lee, Kang and Kim, "Dense but Efficient VideoQA for Intricate Compositional Reasoning"."""
