"""The record files of other formats: TFRecord and WebDataset."""
