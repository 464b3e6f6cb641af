"""shardfmt raced against its peers. Run `python -m benchmarks.race --help`; it needs Linux."""
