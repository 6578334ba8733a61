"""How each sample volume is written. A recipe leaves its sample in the folder that it is given."""

import contextlib
import json
import os
import shutil
import threading

from formats.samples import Sample
from support.commands import run, strewfs
from support.history import await_point
from support.mounts import scratch_directory
from support.postgres import Postgres, make_empty_cluster
from support.signing_keys import make_key
from support.trees import KiB, flip_byte, noise, write_synced

CIPHERS = [
    "none",
    *(f"aes-{bits}-{mode}" for mode in ("ctr", "gcm", "cbc") for bits in (128, 192, 256)),
    "chacha20",
]
# Each has five shares, and survives the loss of two.
SHAPES = {
    "rs": ({"data": 3}, ["none"]),
    "aes": ({"data": 3}, CIPHERS[1:]),
    "chacha": ({"data": 3}, CIPHERS[1:]),
    "ssms": ({"data": 3, "secrecy": 2}, CIPHERS),
    "aont-rs": ({"data": 3}, CIPHERS),
    "caont-rs": ({"data": 3, "chunk_size": "1KiB"}, ["none", "aes-256-ctr"]),
    "shamir": ({"data": 2, "secrecy": 1}, CIPHERS),
    "secure-raid": ({"data": 2, "secrecy": 1}, CIPHERS),
}
DEDUP_SECRET = "a secret that the group shares"
DEADLINE_SECONDS = 150


def prose(size):
    """Compresses well, and has no long repeats."""
    return b"".join(b"this is line %d of the text\n" % line for line in range(size // 20))[:size]


@contextlib.contextmanager
def writing(root, backends, policies, **settings):
    """Gives a mounted volume, in which each policy has a directory of its name."""
    directories = {f"/{name}": name for name in policies}
    sample = Sample.create(root, backends, policies=policies, directories=directories, **settings)
    watchdog = threading.Timer(DEADLINE_SECONDS, sample.abort)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(watchdog.cancel)
        cleanup.callback(sample.close)
        watchdog.start()
        sample.init().mount()
        sample.path.chmod(0o777)
        for name in policies:
            (sample / name).mkdir()
        yield sample
        sample.record_contents()
        sample.unmount()


def schemes(root):
    """Every scheme under every cipher that it takes."""
    policies = {
        f"{scheme}.{cipher}": {"scheme": scheme, "cipher": cipher, **shape}
        for scheme, (shape, ciphers) in SHAPES.items()
        for cipher in ciphers
    }
    for scheme in ("shamir", "secure-raid"):
        policies[f"{scheme}.secrecy-2"] = {"scheme": scheme, "data": 1, "secrecy": 2}
    for policy in policies.values():
        policy |= {"parity": 2, "cell_size": 64}
    with writing(root, 5, policies) as volume:
        for name in policies:
            (volume / name / "file").write_bytes(noise(3000 if "caont" in name else 401, name))


def passphrase(root):
    """A mirror with default policies, and every kind of entry."""
    (root / "passphrase").write_text("correct horse, naïve battery\n", encoding="utf-8")
    with writing(root, 2, {}, key={"passphrase_file": "passphrase"}) as volume:
        (volume / "folder/empty").mkdir(parents=True)
        (volume / "folder/file").write_bytes(noise(20 * KiB))
        (volume / "folder/file").chmod(0o755)
        os.setxattr(volume / "folder/file", "user.colour", b"blue\0\xff")
        (volume / "hard link").hardlink_to(volume / "folder/file")
        (volume / "link").symlink_to("folder/file")
        (volume / os.fsdecode(b"r\xc3\xa9sum\xe9\n")).write_text("a name that is not UTF-8")
        os.mkfifo(volume / "pipe")
        with open(volume / "sparse", "wb") as file:
            file.seek(100 * KiB)
            file.write(b"between two holes")
            file.truncate(200 * KiB)
        (volume / "old").touch()
        os.utime(volume / "old", ns=(0, -1_234_567_890_123_456_789))
        if os.geteuid() == 0:
            os.chown(volume / "old", 1000, 2000)


def backups(root):
    """Dedup and compression, and a snapshot of files that have changed since."""
    chunked = {"dedup": True, "chunk_size": "1KiB"}
    policies = {
        "dedup": chunked,
        "zstd": {"compression": "zstd"},
        "both": {**chunked, "compression": "zstd"},
        "group": {**chunked, "scheme": "caont-rs", "dedup_secret": DEDUP_SECRET},
    }
    with writing(root, 3, policies) as volume:
        for name in policies:
            text = prose(150 * KiB if name == "zstd" else 12 * KiB)
            write_synced(volume / name / "text", text)
            write_synced(volume / name / "shifted", b"a new first line\n" + text)
            write_synced(volume / name / "noise", noise(3 * KiB, name))
        volume.take_snapshot("monday")
        for name in policies:
            (volume / name / "noise").unlink()
            with open(volume / name / "text", "r+b") as file:
                file.seek(5000)
                file.write(b"written into the middle of a block")


def history(root):
    """Several epochs, merged runs, rebuilt shares, a former member and condemned objects."""
    with writing(root, 3, {}) as volume:
        (volume / "folder").mkdir()
        for number in range(40):  # enough for a run of three parts, and next to nothing under zstd
            os.setxattr(volume / "folder", f"user.{number}", bytes([number]) * 60 * KiB)
        for number in range(80):
            write_synced(volume / f"file{number % 20}", noise(100, number))
            if number == 60:
                volume.remount()
                volume.command("gc", "--grace", "0s")
        volume.unmount()
        shutil.rmtree(volume.directory("b2"))
        volume.directory("b2").mkdir()
        volume.command("backend replace", "b2")
        for share in volume.objects("b0", "data"):
            flip_byte(share, 0)
        volume.command("repair")
        volume.command("key reshare")
        volume.mount()
        write_synced(volume / "last", noise(100))


def signed(algorithm, *options):
    def recipe(root):
        make_key(root / "signing.pem", algorithm, *options)
        policies = {
            scheme: {"scheme": scheme, "cell_size": 256} for scheme in ("aes", "ssms", "caont-rs")
        }
        with writing(root, 3, policies, signature={"key_file": "signing.pem"}) as volume:
            for name in policies:
                (volume / name / "file").write_bytes(noise(1200, name))
            volume.take_snapshot("monday")
            write_synced(volume / "aes/file", noise(700))

    return recipe


def become(volume, machine):
    """Mounts as another machine, which has a state directory of its own."""
    if volume.daemon:
        volume.unmount()
    volume.config |= {"machine": machine, "state_dir": f"state/{machine}"}
    volume.mount()


def mount_offline(volume):
    volume.take_away(*volume.backends)
    volume.mount()


def write_apart(volume):
    """Two machines write to sync folders that meet only afterwards, so the log has a join."""
    volume.unmount()
    folders = [volume.directory(name) for name in volume.backends]
    for folder in folders:
        shutil.copytree(folder, f"{folder}.before")
    become(volume, "desktop")
    write_synced(volume / "by the desktop", noise(500))
    volume.unmount()
    for folder in folders:
        folder.rename(f"{folder}.desktop")
        os.rename(f"{folder}.before", folder)
    become(volume, "laptop")
    write_synced(volume / "by the laptop", noise(600))
    volume.unmount()
    for folder in folders:
        shutil.copytree(f"{folder}.desktop", folder, dirs_exist_ok=True)
        shutil.rmtree(f"{folder}.desktop")
    volume.mount()
    volume.sync()


def edit_on_both(volume, name):
    """The laptop edits a file offline and the desktop online, which leaves a conflict copy."""
    volume.unmount()
    mount_offline(volume)
    write_synced(volume / name, b"as the laptop has it")
    strewfs("unmount", volume.path, "--later")
    volume.wait_for_exit()
    volume.put_back(*volume.backends)
    become(volume, "desktop")
    write_synced(volume / name, b"as the desktop has it")
    become(volume, "laptop")
    volume.sync()


def everything(root):
    """Two machines with a join and a conflict copy; slots, a kit and a rotated key; points of
    history and a snapshot; a provider with two backends; ACLs; and protection that was moved.
    """
    (root / "passphrase").write_text("correct horse battery\n")
    (root / "second-passphrase").write_text("another person's words\n")
    (root / "state").mkdir()
    make_key(root / "signing.pem", "ed25519")
    policies = {
        "backups": {"dedup": True, "chunk_size": "1KiB", "compression": "zstd"},
        "secrets": {"scheme": "shamir", "secrecy": 1},
    }
    backends = {f"b{i}": {"url": f"b{i}", "provider": f"p{min(i, 3)}"} for i in range(5)}
    settings = {
        "key": {"passphrase_file": "passphrase"},
        "signature": {"key_file": "signing.pem"},
        "writers": "many",
        "machine": "laptop",
        "state_dir": "state/laptop",
        "durability": "local",
        "history": {"keep": "3650d", "every": "100ms"},
    }
    with writing(root, backends, policies, **settings) as volume:
        write_synced(volume / "backups/text", prose(12 * KiB))
        write_synced(volume / "secrets/moved out", noise(700))
        (volume / "secrets/moved out").rename(volume / "moved out")
        (volume / "secrets").rename(volume / "renamed secrets")
        write_synced(volume / "renamed secrets/new", noise(800))
        write_synced(volume / "letter", b"the first draft")
        (volume / "shared").mkdir()
        run("setfacl", "-m", "u:1000:rwx,d:g:2000:r-x", volume / "shared")
        write_synced(volume / "shared/deleted", noise(900))
        volume.take_snapshot("monday")

        volume.command("key add", "second", "--new-passphrase-file", root / "second-passphrase")
        (root / "recovery-key").write_text(
            json.loads(volume.command("key kit", "--json").stdout)["recovery_key"]
        )
        volume.command("key rotate", "--keep", "default", "second", "recovery")
        (volume / "shared/deleted").unlink()
        write_apart(volume)
        edit_on_both(volume, "letter")
        volume.record_contents(await_point(volume))
        write_synced(volume / "last", noise(100))
    volume.config |= {"state_dir": "state", "machine": "reader"}
    volume.save_config()


def journal(root):
    """A laptop that lost power offline: its state directory alone has the last changes."""
    (root / "passphrase").write_text("correct horse battery\n")
    settings = {"key": {"passphrase_file": "passphrase"}, "durability": "local"}
    with writing(root, 3, {}, **settings) as volume:
        for name in "kept", "changed", "deleted":
            write_synced(volume / name, noise(5 * KiB, name))
        volume.sync()
        strewfs("pin", volume.path)
    with contextlib.closing(volume):
        mount_offline(volume)
        (volume / "deleted").unlink()
        with open(volume / "changed", "r+b") as file:
            file.write(b"written offline")
        (volume / "folder").mkdir()
        write_synced(volume / "folder/unsent", noise(100 * KiB))
        volume.record_contents()
    volume.put_back(*volume.backends)


def team(root):
    """A volume that records a coordinator. Its config names none, since that server is gone."""
    with scratch_directory() as scratch:
        cluster = make_empty_cluster(scratch / "cluster")
        with Postgres(scratch / "postgres", cluster) as server:
            with writing(root, 3, {}, coordinator=server.uri) as volume:
                write_synced(volume / "minutes", noise(5 * KiB))
    volume.config["coordinator"] = "none"
    volume.save_config()


RECIPES = {
    "everything": everything,
    "schemes": schemes,
    "passphrase": passphrase,
    "backups": backups,
    "history": history,
    "signed-ed25519": signed("ed25519"),
    "signed-p256": signed("ec", "ec_paramgen_curve:P-256"),
    "signed-p384": signed("ec", "ec_paramgen_curve:P-384"),
    "signed-p521": signed("ec", "ec_paramgen_curve:P-521"),
    "signed-rsa": signed("rsa", "rsa_keygen_bits:3072"),
}
