"""Tables: CSV and what is read through it, JSON, Parquet and Arrow."""
