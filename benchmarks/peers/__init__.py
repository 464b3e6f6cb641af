"""shardfmt raced against its peers. Run `python -m benchmarks.peers --help`; it needs Linux."""
