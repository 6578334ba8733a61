"""A reader of volumes in directories, which follows docs/format.md and shares no code with strewfs.

It exists to prove that page, so change the page first and this from the page, never from the C++.
It is strict where a real reader need not be: a structure with a byte to spare is an error.
"""

from reader.errors import Unreadable
from reader.volume import Reader

__all__ = ["Reader", "Unreadable"]
