"""The papers' equations as written, computed with the weights of the fast models.

The tests compare the fast models with them, and the benchmarks time them as the baseline.
A function here takes the fast module only for its weights and settings.
"""
