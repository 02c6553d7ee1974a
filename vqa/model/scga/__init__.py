"""SCGA: Kim et al., "Structured Co-reference Graph Attention for Video-grounded Dialogue"."""
