"""Recognises a request's messages that an SDK's own pass over them would leave as they are."""

_SCALARS = frozenset({str, int, float, bool, type(None)})


def is_plain(data: object) -> bool:
    """Whether it is JSON data throughout, with none of the SDK's objects or omitted values."""
    pending = [data]
    for value in pending:
        if type(value) is dict:
            pending.extend(value.values())
        elif type(value) is list:
            pending.extend(value)
        elif type(value) not in _SCALARS:
            return False
    return True
