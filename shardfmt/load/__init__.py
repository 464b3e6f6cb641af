"""Loading for training: `loader` runs passes, `pipeline` makes each batch, and `readahead` keeps storage busy."""
