"""Array files: NumPy's, IDX and HDF5."""
