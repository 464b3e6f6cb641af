"""The stages that a batch passes through, in order: read, decode, cast, fill, transform, truncate, pad."""
