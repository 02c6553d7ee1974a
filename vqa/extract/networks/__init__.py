"""The frozen networks behind the extractors. All modules here but `zoo` import torch."""
