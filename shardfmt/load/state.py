"""Checking a saved state against the loader that is to continue from it."""

import warnings
from collections.abc import Mapping
from typing import Any

from shardfmt import order
from shardfmt.errors import UsageError, listing, quote, whole
from shardfmt.load.order_options import OrderSettings
from shardfmt.load.stream import Counts
from shardfmt.read.groups import Groups
from shardfmt.read.views.view import View

_CAUSES = {
    "version": "Give weights, mix_by, epoch_size, bucket_by and lanes as when it was saved, or upgrade shardfmt.",
    "records": "Records were added or left out, or this is another data set.",
    "fingerprint": "The data set was packed again, or this is another view of it.",
    "continuous": "Pass epoch_size if it was saved with one, and not otherwise.",
    **{
        name: f"Pass the {name} that it was saved with." for name in ("shuffle", "seed", "lanes", "mix_by", "bucket_by")
    },
}


def identity(view: View, options: OrderSettings) -> dict[str, Any]:
    """What a resume cannot change. In a mixture, each group's records are compared on their own."""
    facts = {"version": order.VERSION, "records": len(view), "fingerprint": view.fingerprint}
    facts |= {"shuffle": options.shuffle, "seed": options.seed}
    if not options.is_extended:
        return facts
    facts = {"version": 0} | {name: getattr(options, name) for name in ("mix_by", "bucket_by", "lanes")} | facts
    facts |= {"version": order.EXTENDED_VERSION, "continuous": options.is_continuous}
    return {name: value for name, value in facts.items() if not (options.mix_by and name in ("records", "fingerprint"))}


def check_identity(saved: Mapping[str, Any], found: Mapping[str, Any], where: str) -> None:
    for key, value in found.items():
        if saved.get(key) != value:
            cause = _CAUSES.get(key, "Start the epoch again, or restore it as it was saved.")
            raise UsageError(
                f"{where}: the saved state has {key} {saved.get(key)!r}, but this loader has {value!r}. {cause}"
            )


def saved_counts(saved: Mapping[str, Any], groups: Groups, lanes: int) -> Counts:
    """Each group's counts. Refuses a group that has given records, and has other data now."""
    counts = {}
    for name, group in saved.items():
        counts[name] = [whole("count", count, 0) for count in group["counts"]]
        if len(counts[name]) != lanes:
            raise ValueError
        number = groups.numbers.get(name)
        if number is None or not groups.sizes[number] or not any(counts[name]):
            continue
        if group["fingerprint"] != groups.fingerprints[number]:
            raise UsageError(
                f"Group {quote(name)} has other data than when the state was saved ({groups.sizes[number]:,} records "
                f"now, {group['records']:,} then). Restore it, or give the new data a new name, which starts at 0."
            )
    return counts


def tell_changes(before: Mapping[str, float], now: Mapping[str, float], sizes: tuple[int, int]) -> None:
    """Warn of what differs from the saved mixture and epoch size."""
    old, new = ({name: weight / sum(each.values()) for name, weight in each.items()} for each in (before, now))
    moved = [name for name in new if name in old and abs(new[name] - old[name]) > 1e-9 * new[name]]
    changes = [f"{quote(name)} goes from {old[name]:.3g} to {new[name]:.3g}" for name in moved[:8]]
    changes += [f"{len(moved) - 8:,} more shares change"] * (len(moved) > 8)
    for verb, names in (("added", new.keys() - old.keys()), ("removed", old.keys() - new.keys())):
        changes += [f"{verb}: {listing(sorted(names))}"] * bool(names)
    changes += [f"an epoch has {sizes[1]:,} records, not {sizes[0]:,}"] * (sizes[0] != sizes[1])
    if changes:
        warnings.warn(f"Resuming with changes: {'; '.join(changes)}. Reading continues where it stopped.", stacklevel=4)
