"""The papers' equations as written, on the fast models' own weights.

They are the truth for the tests and the baseline for the benchmarks, and need torch alone.
"""
