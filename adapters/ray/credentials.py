"""A plain pickle keeps a URL's credentials for the program's child processes, and Ray's workers are not among those."""

from typing import Any

from ray.util import register_serializer

from shardfmt.storage.location import Location


def send_credentials_to_workers() -> None:
    register_serializer(Location, serializer=vars, deserializer=_location)


def _location(attributes: dict[str, Any]) -> Location:
    location = Location.__new__(Location)
    vars(location).update(attributes)
    return location
