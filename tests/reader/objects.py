"""The objects of a backend that is a directory."""

import re


def names(backend, folder, numbers):
    """Those in `folder` that are made of so many numbers."""
    form = "-".join(["[0-9a-f]{16}"] * numbers)
    return {f"{folder}/{p.name}" for p in backend.glob(f"{folder}/*") if re.fullmatch(form, p.name)}


def name_of(folder, *numbers):
    return folder + "/" + "-".join(f"{number:016x}" for number in numbers)


def copies(backends, name):
    return ((backend / name).read_bytes() for backend in backends if (backend / name).is_file())
