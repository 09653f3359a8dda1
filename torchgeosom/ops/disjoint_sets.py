"""Disjoint sets, kept as a list of each member's parent."""


def root(parent: list[int] | dict[int, int], member: int) -> int:
    """The root of `member`'s set. Halves the path to it in `parent`."""
    while parent[member] != member:
        parent[member] = parent[parent[member]]
        member = parent[member]
    return member
