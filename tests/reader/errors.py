class Unreadable(Exception):
    """What is stored is missing or does not verify. Another copy or share may stand in."""


class Undocumented(Exception):
    """Authentic bytes are not as the page says."""


def expect(condition, what):
    if not condition:
        raise Undocumented(what)
