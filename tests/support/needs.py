"""What a test needs from its host. Without it the test skips with the reason; in CI it fails."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

IMAGE = os.environ.get("WATCHBILL_TEST_IMAGE", "watchbill-base:latest")


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("WATCHBILL_NO_SKIPS") else pytest.skip)(reason)


def require_engine():
    require(_succeeds("docker", "image", "inspect", IMAGE), f"no Docker engine with {IMAGE}; .ci/engine starts one")


def require_bubblewrap():
    probe = ("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true")
    require(_succeeds(*probe), "bubblewrap is not installed, or cannot make namespaces here")


def public_data(name):
    """Public data is not part of the project, so its absence is a skip even in CI."""
    path = Path(os.environ.get("WATCHBILL_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"), name)
    if not path.exists():
        pytest.skip(f"{name} is not here; WATCHBILL_TEST_DATA names the folder that holds it")
    return path


@cache
def _succeeds(*argv):
    return bool(shutil.which(argv[0])) and subprocess.run(argv, capture_output=True).returncode == 0
