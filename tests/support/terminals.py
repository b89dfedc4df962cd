"""Real terminals for the console: a private tmux server, a bare pseudo-terminal, and an sshd on loopback."""

import fcntl
import getpass
import itertools
import os
import pwd
import re
import select
import shlex
import shutil
import socket
import struct
import subprocess
import tempfile
import termios
import time
from contextlib import suppress
from pathlib import Path

from support.campaigns import PATIENCE_SEC, until
from support.needs import require


def terminal_environment(**more):
    unwanted = ("TMUX", "NO_COLOR", "COLUMNS", "LINES")
    inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
    return inherited | {"LC_ALL": "C.UTF-8", "TERM": "xterm-256color", "SHELL": "/bin/sh"} | more


class Tmux:
    def __init__(self):
        require(shutil.which("tmux"), "tmux is not installed")
        # Not under pytest's folder, whose path can be too long for a socket.
        self._home = tempfile.TemporaryDirectory()
        self._config = Path(self._home.name, "tmux.conf")
        self._config.write_text("set -g status off\nset -s exit-empty off\n")
        self._numbers = itertools.count()

    def command(self, *arguments, check=True):
        argv = ["tmux", "-u", "-S", f"{self._home.name}/socket", "-f", self._config, *arguments]
        done = subprocess.run(argv, capture_output=True, encoding="utf-8", env=terminal_environment(), check=check)
        return done.stdout

    def open(self, *argv, size=(80, 24)):
        """As at a shell, the window stays after the program has ended."""
        name, line = f"s{next(self._numbers)}", f'{shlex.join(map(str, argv))}; echo "exit status $?."; read _'
        self.command("new-session", "-d", "-s", name, "-x", str(size[0]), "-y", str(size[1]), line)
        return Window(self, name)

    def close(self):
        self.command("kill-server", check=False)
        self._home.cleanup()


class Window:
    def __init__(self, tmux, name):
        self._tmux, self._target = tmux, f"={name}:"

    @property
    def text(self):
        return self._command("capture-pane", "-p")

    def press(self, *keys):
        self._command("send-keys", *keys)

    def sees(self, *wanted):
        """The screen, once it holds all of these."""
        with suppress(AssertionError):
            return until(lambda: (text := self.text) and all(each in text for each in wanted) and text)
        raise AssertionError(f"The screen never showed {wanted}:\n{self.text}")

    def resize(self, width, height):
        self._command("resize-window", "-x", str(width), "-y", str(height))

    def exit_status(self):
        return int(re.findall(r"exit status (\d+)", self.sees("exit status"))[0])

    def hang_up(self):
        self._command("kill-session")

    def _command(self, name, *arguments):
        return self._tmux.command(name, "-t", self._target, *arguments)


class Pty:
    """A program on a pseudo-terminal of its own. Nothing reads its output unless asked to."""

    def __init__(self, *argv, size=(80, 24), **environment):
        self._master, self._slave = os.openpty()
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, argv)], env=terminal_environment(**environment), **ends
        )

    def press(self, keys):
        os.write(self._master, keys.encode())

    def read_for(self, seconds):
        output, deadline = b"", time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            output += self._read(left)
        return output

    def read_until(self, wanted):
        output, deadline = b"", time.monotonic() + PATIENCE_SEC
        while wanted.encode() not in output:
            assert time.monotonic() < deadline, f"The terminal never got {wanted!r}; last came {output[-2000:]!r}"
            output += self._read(1)
        return output

    def is_full(self):
        """Whether a write to the terminal would block."""
        return not select.select([], [self._slave], [], 0)[1]

    def close(self):
        self.process.kill()
        os.close(self._master)
        os.close(self._slave)
        self.process.wait()

    def _read(self, patience):
        return os.read(self._master, 1 << 16) if select.select([self._master], [], [], patience)[0] else b""


class Sshd:
    """Lets this user in on loopback, with keys and settings of its own."""

    def __init__(self, folder):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        require(program and shutil.which("ssh"), "OpenSSH's server and client are not both installed")
        shells = [account.pw_shell for account in pwd.getpwall() if account.pw_uid == os.getuid()]
        require(shells and shells[0].endswith("sh"), "this uid has no account that can log in")
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # Root's sshd insists on it; a service manager would make it.
        self._folder = folder
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{self._port} {(folder / 'host.pub').read_text()}")
        settings = {
            "ListenAddress": f"127.0.0.1:{self._port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "user.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "AuthenticationMethods": "publickey",
            "DisableForwarding": "yes",
        }
        (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        log = folder / "sshd.log"
        log.touch()
        self._process = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log])
        until(lambda: "listening" in log.read_text() or self._process.poll() is not None, "sshd")
        assert self._process.poll() is None, log.read_text()

    def login(self, *argv):
        """The command that runs `argv` on a terminal at the far end."""
        options = {"UserKnownHostsFile": self._folder / "known_hosts", "IdentitiesOnly": "yes", "BatchMode": "yes"}
        remote = ["env", f"XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}", "LC_ALL=C.UTF-8", *map(str, argv)]
        return [
            *("ssh", "-tt", "-F", "none", "-i", self._folder / "user", "-p", self._port),
            *(f"-o{key}={value}" for key, value in options.items()),
            f"{getpass.getuser()}@127.0.0.1",
            f"exec {shlex.join(remote)}",
        ]

    def close(self):
        self._process.terminate()
        self._process.wait()
