"""The order of an epoch as a pure function of seed, epoch and position, as `spec/order.md` defines it."""

VERSION = 1
EXTENDED_VERSION = 2  # Of a state with mixtures, buckets, an epoch size or other lanes, which version 1 cannot read.
