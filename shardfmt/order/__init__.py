"""The order of an epoch as a pure function of seed, epoch and position, as `spec/order.md` defines it."""

VERSION = 1
