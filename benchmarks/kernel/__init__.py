"""The loader's targets beyond warm arrays. Run `python -m benchmarks.kernel --help`; it needs Linux."""
