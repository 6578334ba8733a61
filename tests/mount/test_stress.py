"""Many things at once. Run it on a sanitizer build with STREWFS=path/to/strewfs."""

import concurrent.futures
import contextlib
import os
import random
import threading

from support.trees import MiB, assert_same_tree, manifest, noise, opened


def edit_own_files(folder, seed, steps):
    """Checks each read against a model, and gives the model."""
    chance, model = random.Random(seed), {}
    folder.mkdir()
    for step in range(steps):
        name, other = f"{chance.randrange(6)}", f"{chance.randrange(6)}"
        content = model.setdefault(name, bytearray())
        action = chance.choice(["write"] * 4 + ["read"] * 3 + ["cut", "sync", "move", "delete"])
        offset = chance.randint(0, len(content))
        with opened(folder / name) as descriptor:
            if action == "write":
                piece = noise(int(2 ** chance.uniform(0, 19)), (seed, step))
                os.pwrite(descriptor, piece, offset)
                content[offset : offset + len(piece)] = piece
            elif action == "read":
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                assert os.pread(descriptor, MiB, offset) == content[offset : offset + MiB]
            elif action == "cut":
                os.ftruncate(descriptor, offset)
                del content[offset:]
            elif action == "sync":
                os.fsync(descriptor)
            elif action == "move":
                os.rename(folder / name, folder / other)
                model[other] = model.pop(name)
            else:
                os.unlink(folder / name)
                del model[name]
    return model


def fight_over_names(folder, seed, steps):
    """Any order is right here, so long as no call fails for a reason other than losing a race."""
    chance = random.Random(seed)
    actions = [
        lambda first, _: first.write_bytes(noise(20_000)),
        lambda first, _: first.read_bytes(),
        lambda first, _: first.unlink(),
        lambda first, _: os.setxattr(first, "user.seed", b"%d" % seed),
        lambda first, _: [entry.stat() for entry in os.scandir(first.parent)],
        os.rename,
        os.link,
    ]
    for _ in range(steps):
        paths = (folder / chance.choice("ab") / chance.choice("wxyz") for _ in range(2))
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            chance.choice(actions)(*paths)


def administer(volume, done):
    """Asks the daemon for reports and commits, and once takes a backend away for a while."""
    volume.sync()
    with volume.without("b1"):
        volume.sync()
        done.wait(1)
    while not done.wait(0.2):
        volume.status()
        volume.explain("own0")
        volume.sync()


def test_parallel_work_under_a_small_budget_stays_right(new_volume, scaled):
    volume = new_volume(
        4,
        policies={"default": {"stripe_size": "1MiB"}, "shared": {"scheme": "secure-raid"}},
        directories={"/own1": "shared", "/own3": "shared"},
        memory="64MiB",
        commit_interval="300ms",
    )
    volume.init().mount()
    for name in "ab":
        (volume / "contested" / name).mkdir(parents=True)
    steps, done = scaled(400, soak=10_000), threading.Event()

    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        editors = [pool.submit(edit_own_files, volume / f"own{n}", n, steps) for n in range(5)]
        others = [pool.submit(fight_over_names, volume / "contested", n, steps) for n in range(3)]
        administrator = pool.submit(administer, volume, done)
        concurrent.futures.wait(editors + others)
        done.set()
    for task in [*editors, *others, administrator]:
        task.result()

    expected = manifest(volume.path)
    volume.cold_remount()
    assert_same_tree(volume.path, expected)
    for number, editor in enumerate(editors):
        found = {path.name: path.read_bytes() for path in (volume / f"own{number}").iterdir()}
        assert found == editor.result()
    volume.unmount()
