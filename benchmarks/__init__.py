"""Each stage beside a plain baseline, in one run: `python -m benchmarks --help`."""
