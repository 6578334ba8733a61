import contextlib
import dataclasses
import json
import subprocess
import uuid
from pathlib import Path

import pytest

from support import servers
from support.commands import NO_CLOUD, REPOSITORY
from support.proxy import Proxy

PROGRAMS = REPOSITORY / "build/tests/unit/backends"
SECRET_KEYS = (
    "access_key",
    "secret_key",
    "session_token",
    "password",
    "bearer_token",
    "key",
    "sas",
)


@dataclasses.dataclass
class Subject:
    """One backend, driven through the programs of tests/unit/backends."""

    directory: Path
    config: dict
    timeout: str = "20s"
    environment: dict = dataclasses.field(default_factory=dict)
    launcher: tuple = ()  # a command that runs the rest of its arguments

    def changed(self, **settings):
        """The same with other settings; None takes one out."""
        config = {k: v for k, v in (self.config | settings).items() if v is not None}
        return dataclasses.replace(self, config=config)

    def ok(self, *words, data=b""):
        process = self.start(*words)
        output, errors = self.finish(process, data)
        assert process.returncode == 0, errors
        return output

    def fails(self, *words, data=b""):
        """Gives "FAULT: message"."""
        process = self.start(*words)
        output, errors = self.finish(process, data)
        assert process.returncode == 1, (output[:200], errors)
        return errors.splitlines()[-1]

    def names_in(self, folder):
        return sorted(self.ok("list", folder).decode().split())

    def start(self, *words):
        command = [PROGRAMS / "backend_call", self._write_config(), *map(str, words)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([*self.launcher, *command], env=self._environment(), **pipes)

    def finish(self, process, data=b""):
        try:
            output, errors = process.communicate(data, timeout=60)
        finally:
            process.kill()
        for key in SECRET_KEYS:
            assert key not in self.config or self.config[key].encode() not in errors, key
        return output, errors.decode()

    def check_conformance(self, tests="NewPlace.*:Member.*"):
        done = subprocess.run(
            [PROGRAMS / "backends_test", f"--gtest_filter={tests}", "--gtest_brief=1"],
            env=self._environment() | {"STREWFS_TEST_CONFIG": self._write_config()},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "] 0 tests" not in done.stdout

    def _environment(self):
        # None of the user's proxies or AWS credentials.
        return {"HOME": str(self.directory), **NO_CLOUD, **self.environment}

    def _write_config(self):
        path = self.directory / "vault.yaml"
        backends = {"subject": self.config, "second": "second", "third": "third"}
        text = json.dumps({"backends": backends, "timeout": self.timeout}, ensure_ascii=False)
        path.write_text(text, encoding="utf-8")
        return path


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Gives the one running server of a kind."""
    started = {}
    with contextlib.ExitStack() as stack:

        def server_of(kind):
            if kind not in started:
                directory = tmp_path_factory.mktemp(kind.__name__)
                started[kind] = stack.enter_context(servers.running(kind, directory))
            return started[kind]

        yield server_of


@pytest.fixture
def subject_on(tmp_path):
    """Gives a backend in a new place on a server or proxy, whose name needs escaping."""
    return lambda server: Subject(tmp_path, server.config(f"{uuid.uuid4().hex[:8]}/a b+ü&=c"))


@pytest.fixture
def proxy_to(shared):
    with contextlib.ExitStack() as stack:
        yield lambda kind: stack.enter_context(Proxy(shared(kind)))
