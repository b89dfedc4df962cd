"""Login files, as mounts of private copies: the original keeps its mode, and is never written to."""

from dataclasses import replace
from pathlib import Path

from watchbill.runner.sandboxes.interface import Spec


def with_private_copies(spec: Spec, scratch: Path) -> Spec:
    mounts = dict(spec.mounts)
    for number, (place, source) in enumerate(spec.secrets.items()):
        mounts[place] = copy = scratch / f"login-{number}"
        copy.touch(mode=0o600)
        copy.write_bytes(source.read_bytes())
    return replace(spec, mounts=mounts)
