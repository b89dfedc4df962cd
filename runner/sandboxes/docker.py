"""Containers, through aiodocker. Everything made here carries labels that say whose it is."""

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import aiodocker
from aiodocker.containers import DockerContainer

from watchbill.protocols.errors import Refusal
from watchbill.protocols.frozen import Task
from watchbill.protocols.outcomes import Ending
from watchbill.runner.sandboxes import courier, engine
from watchbill.runner.sandboxes.deaths import DeathWatch
from watchbill.runner.sandboxes.engine import BULK_SEC, ExecProcess, calling, seen_through
from watchbill.runner.sandboxes.interface import SandboxFault, Spec, Survey, place_variables, through_shell, without
from watchbill.runner.sandboxes.packing import pack
from watchbill.runner.sandboxes.preparing import prepared
from watchbill.runner.sandboxes.scratch import Scratch
from watchbill.runner.sandboxes.trees import Tree, subtree, tree_of_archive

OWNER_LABEL, ATTEMPT_LABEL = "watchbill.campaign", "watchbill.attempt"

# Reaps orphans, outlives an agent's `pkill sleep`, and lets the engine shut down at once.
_KEEPER = ["sh", "-c", "trap exit TERM; while :; do sleep 86400 & wait $!; [ $? = 127 ] && exit 1; done"]


class DockerSandbox:
    def __init__(self, docker: aiodocker.Docker, spec: Spec, owner: str, folder: Path) -> None:
        self._docker, self._spec, self._folder = docker, prepared(spec, folder), folder
        self._labels = {OWNER_LABEL: owner, ATTEMPT_LABEL: spec.attempt}
        self._processes: list[ExecProcess] = []
        self._watch: DeathWatch | None = None
        self._pristine: DockerContainer | None = None
        self._originals: dict[str, Tree] = {}
        self._empty_image: str | None = None
        self.workdir = self.home = "/"

    async def prepare(self) -> None:
        image, _, self._volumes_from = (self._spec.snapshot or self._spec.image or "").partition(" ")
        async with calling("find the image"):
            config = (await self._docker.images.inspect(image))["Config"] or {}
        user = (config.get("User") or "root").partition(":")[0]
        variables = dict(each.partition("=")[::2] for each in config.get("Env") or ()) | dict(self._spec.env)
        self._image, self._as_root = image, user in ("root", "0")
        self._volumes = list(config.get("Volumes") or ())
        self.workdir = str(PurePosixPath(self._spec.workdir or config.get("WorkingDir") or "/"))
        self.home = variables.get("HOME") or ("/root" if self._as_root else f"/home/{user}")
        self._container = await self._create()
        self._watch = DeathWatch(engine.events(self._docker, self._container.id), not config.get("Entrypoint"))
        async with calling("start a container"):
            await self._container.start()

    def seen_as(self, place: str) -> str:
        return place

    async def sockets(self, count: int) -> list[socket.socket]:
        return await courier.fetch(count, self._folder, self._run_alongside)

    async def start(self, argv: Sequence[str], env: Mapping[str, str]) -> ExecProcess:
        async with calling("start a process"):
            execution = await self._container.exec(
                through_shell(argv), stdin=True, environment=env, workdir=self.workdir
            )
            stream = execution.start()
            self._processes.append(ExecProcess(execution, stream))
            await stream.__aenter__()
        return self._processes[-1]

    async def fate(self, exit_status: int | None) -> Ending | None:
        return await self._watch.fate(exit_status) if self._watch else None

    async def halt(self) -> None:
        self._stop_watching()
        async with calling("stop a container"):
            try:
                await self._container.kill()
            except aiodocker.DockerError as error:
                if error.status != 409:  # It has stopped already.
                    raise
            await self._container.wait()

    async def read(self, path: str) -> Tree:
        return subtree(await self._archived(self._container, path), PurePosixPath(path).name)

    async def workspace(self) -> tuple[Tree, Tree]:
        before: Tree = {}
        after: Tree = {}
        for root in [self.workdir] if self.workdir != "/" else await self._changed_roots():
            if root not in self._originals:
                # A container that never ran holds the original, and costs nothing while the agent works.
                self._pristine = self._pristine or await self._create()
                self._originals[root] = await self._archived(self._pristine, root, keep=True)
            before |= self._originals[root]
            after |= await self._archived(self._container, root)
        if name := PurePosixPath(self.workdir).name:
            before, after = subtree(before, name), subtree(after, name)
        return without(before, self.workdir, self._spec.our_places), without(after, self.workdir, self._spec.our_places)

    async def disk_used(self) -> int:
        async with calling("measure a container", BULK_SEC):
            return int((await self._container.show(size=True)).get("SizeRw") or 0)

    async def snapshot(self) -> str:
        async with calling("copy a container", BULK_SEC):
            image = await seen_through(self._container.commit(config={"Labels": self._labels}))
        # A commit leaves out the image's volumes, so a copy has to borrow them.
        return f"{image['Id']} {self._container.id if self._volumes else ''}"

    def close(self) -> None:
        self._stop_watching()
        for process in self._processes:
            process.close()

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.stop()

    async def _create(self) -> DockerContainer:
        spec, memory = self._spec, (self._spec.memory_mb or 0) * 1024**2
        config: dict[str, Any] = {
            "Image": self._image,
            "Cmd": _KEEPER,
            "Hostname": "sandbox",
            "WorkingDir": self.workdir,
            "Env": [f"{name}={value}" for name, value in {**place_variables(self.workdir), **spec.env}.items()],
            "Labels": self._labels,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": {
                "NetworkMode": "none" if spec.network == "none" else "default",
                "Mounts": _read_only(spec.mounts),
                "VolumesFrom": [self._volumes_from] if self._volumes_from else [],
                "NanoCpus": int((spec.cpus or 0) * 1e9),
                "Memory": memory,
                "MemorySwap": memory,
                "LogConfig": {"Type": "none"},
            },
        }
        archive = self._folder / "furnishing.tar"
        await asyncio.to_thread(pack, spec, self.workdir, not self._as_root, archive)
        async with calling("create a container", BULK_SEC):
            container = await seen_through(self._docker.containers.create(config))
            with archive.open("rb") as file:
                await container.put_archive("/", file)  # type: ignore[no-untyped-call]
        return container

    async def _run_alongside(self, argv: list[str], cwd: Path) -> None:
        """Run a program of the host's in this container's network, from an image that holds nothing."""
        async with calling("reach the container's network"):
            if self._empty_image is None:
                labels = " ".join(f"{name}={value}" for name, value in self._labels.items())
                self._empty_image = await seen_through(engine.empty_image(self._docker, f"LABEL {labels}"))
            mounts = _read_only({"/cwd": cwd, **{place: Path(place) for place in courier.host_places()}})
            host = {"NetworkMode": f"container:{self._container.id}", "Mounts": mounts, "CapDrop": ["ALL"]}
            config: dict[str, Any] = {"Image": self._empty_image, "Cmd": argv, "WorkingDir": "/cwd", "HostConfig": host}
            helper = await seen_through(self._docker.containers.create(config))
            await helper.start()
            if (await helper.wait())["StatusCode"]:
                said = "".join(await helper.log(stdout=True, stderr=True))[-300:]
                raise SandboxFault("sandbox_error", f"the host's Python did not run in a container: {said}")

    async def _changed_roots(self) -> list[str]:
        """Comparing a whole file system would take minutes, so look only where the engine saw a change."""
        changed = [*await engine.changed_paths(self._docker, self._container.id), *self._volumes]
        ours = [PurePosixPath(place) for place in (*self._spec.our_places, "/dev", "/proc")]
        theirs = (
            path
            for path in map(PurePosixPath, changed)
            if not any(path.is_relative_to(place) or place.is_relative_to(path) for place in ours)
        )
        return sorted({f"/{path.parts[1]}" for path in theirs})

    async def _archived(self, container: DockerContainer, path: str, keep: bool = False) -> Tree:
        """The tree's entries point into the archive, which the next reading of the path replaces."""
        name = secrets.token_hex(8) if keep else path.encode(errors="replace").hex()[-200:]
        draft = self._folder / secrets.token_hex(8)
        if not await engine.download(self._docker, container.id, path, draft):
            return {}
        return await asyncio.to_thread(tree_of_archive, draft.replace(self._folder / name))


class DockerProvider:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._scratch = Scratch(owner)
        self._docker = engine.connect()
        self._opened: list[DockerSandbox] = []

    async def survey(self, tasks: Sequence[Task]) -> Survey:
        async with calling("answer", 20):
            facts = await self._docker.system.info()
        for task in tasks:
            if (task.cpus or 0) > facts["NCPU"]:
                raise Refusal(
                    f"Task {task.name} asks for {task.cpus:g} CPUs, but the engine has {facts['NCPU']}.",
                    "Exclude the task, or use a larger host.",
                )
        names = sorted({task.image for task in tasks if task.image})
        return Survey({name: await self._image_id(name) for name in names}, {"docker": facts["ServerVersion"]})

    async def probe(self) -> list[Path]:
        # An engine that is shutting down still answers on the connections that it has.
        async with calling("answer", 20), engine.connect() as afresh:
            return [self._scratch.root, Path((await afresh.system.info())["DockerRootDir"])]

    async def open(self, spec: Spec) -> DockerSandbox:
        sandbox = DockerSandbox(self._docker, spec, self._owner, self._scratch.new_folder(spec.attempt))
        self._opened.append(sandbox)
        await sandbox.prepare()
        return sandbox

    async def sweep(self, doomed: Callable[[str], bool]) -> None:
        await self._scratch.sweep(doomed)
        ours = {"label": [f"{OWNER_LABEL}={self._owner}"]}
        refused: list[aiodocker.DockerError] = []
        async with calling("remove containers"):
            containers = await self._docker.containers.list(all=True, filters=json.dumps(ours))
            # Newest first, as listed: a copy goes before the container whose volumes it borrows.
            for container in containers:
                if doomed(container["Labels"][ATTEMPT_LABEL]):
                    refused += await _refusals(container.delete(force=True, v=True))
            for image in await self._docker.images.list(filters=ours):
                tagged = set(image.get("RepoTags") or ()) - {"<none>:<none>"}
                if doomed(image["Labels"][ATTEMPT_LABEL]) and not tagged:
                    refused += await _refusals(self._docker.images.delete(image["Id"], noprune=True))
            # Only now, so that one thing that the engine cannot remove does not keep all the rest.
            if refused:
                raise refused[0]

    async def close(self) -> None:
        for sandbox in self._opened:
            sandbox.close()
        await self._docker.close()

    async def _image_id(self, name: str) -> str:
        try:
            async with calling("find an image"):
                return str((await self._docker.images.inspect(name))["Id"])
        except SandboxFault as fault:
            if fault.cause == "engine_lost":
                raise
            raise Refusal(f"The engine has no image {name}.", f"Build it, or run `docker pull {name}`.") from None


def _read_only(mounts: Mapping[str, Path]) -> list[dict[str, Any]]:
    return [
        {"Type": "bind", "Source": str(source), "Target": place, "ReadOnly": True} for place, source in mounts.items()
    ]


async def _refusals(removal: Awaitable[object]) -> list[aiodocker.DockerError]:
    try:
        await removal
    except aiodocker.DockerError as error:
        return [] if error.status == 404 else [error]
    return []
