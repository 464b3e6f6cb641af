"""Which record comes when: a pure function of seed, epoch and position, as `spec/order.md` defines it.

Nothing here reads a record. An `EpochOrder` maps positions to record numbers, and `mix` and `bucket` extend it. A
`Plan` cuts it into one rank's steps, whose sizes may follow a `budget`. `state` gives each epoch's order, also after a
resume, and `passes` says which epoch an iteration takes.
"""
