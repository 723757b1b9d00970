"""Places inside a file, such as the members of an archive."""

from shardtool._core.storage.place import Place


class Inside(Place):
    """It is not local, because the system cannot open it, though it may well be on a local disk."""

    __slots__ = ()

    @property
    def container(self) -> Place:
        raise NotImplementedError


def host_of(place: Place) -> Place:
    """The place itself, or the outermost file that holds it."""
    return host_of(place.container) if isinstance(place, Inside) else place
