"""What the bytes mean: fields, record layout, shard file and index, as `spec/format.md` defines them."""
