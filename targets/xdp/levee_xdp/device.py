"""The XDP switch as the P4Runtime server sees it: turns a pipeline config into a program."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path

from grpc import StatusCode

from levee_xdp import host, libbpf
from levee_xdp.build import Build, Config
from levee_xdp.errors import SwitchError, Unsupported
from levee_xdp.files import write_whole
from levee_xdp.libbpf import Descriptor
from levee_xdp.p4runtime.device import Refusal
from levee_xdp.program import Program
from levee_xdp.storage.region import kernel_name
from levee_xdp.storage.table import MemoryTable


class XdpPipeline(Program):
    def __init__(
        self, build: Build, inherited: Mapping[str, Descriptor], running: Descriptor | None
    ) -> None:
        super().__init__(build.layout, build.object_file(), inherited, running)
        self.config = build.config
        self._build = build
        self._host_programs: Mapping[str, Descriptor] = {}
        # The program has no memory for these, but a client may still read their defaults.
        named = {table.preamble.name for table in self.config.p4info.tables}
        for shape in build.layout.fixed_tables:
            if shape.name in named:
                self.tables[shape.name] = MemoryTable(shape, mmap(-1, shape.end), is_new=True)

    def host_programs(self) -> Mapping[str, Descriptor]:
        """Loads them at the first call."""
        if not self._host_programs:
            compiled, names = self._build.object_file(for_host=True), [host.FROM_HOST, host.TO_HOST]
            self._host_programs = self.load_beside(self._build.layout, compiled, names)
        return self._host_programs


class XdpDevice:
    """Labels each program with its owner and its config, which is how a later process knows it."""

    def __init__(self, directory: Path, owner: str) -> None:
        self._directory, self._owner = directory, owner
        self.pipeline: XdpPipeline | None = None
        self.has_host_port = False
        self.on_commit: Callable[[], None] = lambda: None
        self._inheritance: Mapping[str, Descriptor] = {}

    def adopt(self, running: Descriptor) -> None:
        """Serves the running program's config from its maps.

        Where the config is lost, or this version lays it out differently, the switch starts with
        no pipeline, and the next one may still keep whichever maps fit.
        """
        self._inheritance = libbpf.program_maps(running)
        for path in self._directory.glob("*.config"):
            if path.stem in self._inheritance and _label(saved := path.read_bytes()) == path.stem:
                with suppress(Unsupported, Refusal):
                    build = Build(Config.FromString(saved))
                    if all(each.kernel_name in self._inheritance for each in build.layout.regions):
                        self._install(self._load(build, self._inheritance, running))

    async def verify(self, config: Config) -> None:
        with _as_refusal():
            await asyncio.to_thread(lambda: Build(config).object_file())

    async def commit(self, config: Config, keep_state: bool) -> XdpPipeline:
        with _as_refusal():
            inherited = self._inheritance if keep_state else {}
            pipeline = await asyncio.to_thread(lambda: self._load(Build(config), inherited))
            previous, self.pipeline = self.pipeline, pipeline
            try:
                self.on_commit()
            finally:  # If that fails, the old pipeline stays.
                self.pipeline = previous
            return self._install(pipeline)

    def forget_other_configs(self) -> None:
        """Call once the current pipeline is the only one on the wire."""
        assert self.pipeline
        current = _label(self.pipeline.config.SerializeToString(deterministic=True))
        for path in self._directory.glob("*.config"):
            if path.stem != current:
                path.unlink()

    def close(self) -> None:
        if self.pipeline:
            self.pipeline.stop_watching()
        self.pipeline, self._inheritance = None, {}

    def _load(
        self, build: Build, inherited: Mapping[str, Descriptor], running: Descriptor | None = None
    ) -> XdpPipeline:
        with ThreadPoolExecutor(1) as beside:
            if self.has_host_port:  # Each of the two programs takes clang many seconds.
                beside.submit(build.object_file, for_host=True)
            pipeline = XdpPipeline(build, inherited, running)
        if self.has_host_port:  # Or else attaching would load them, on the event loop.
            pipeline.host_programs()
        if pipeline.descriptor is running:
            return pipeline
        saved = build.config.SerializeToString(deterministic=True)
        write_whole(self._directory / f"{_label(saved)}.config", saved)
        for label in (_label(saved), self._owner):
            libbpf.add_label(pipeline.descriptor, label)
        return pipeline

    def _install(self, pipeline: XdpPipeline) -> XdpPipeline:
        self.close()
        self.pipeline, self._inheritance = pipeline, pipeline.maps
        return pipeline


def _label(config: bytes) -> str:
    return kernel_name("config", config)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        raise Refusal(StatusCode.INVALID_ARGUMENT, f"not supported on XDP: {error}") from error
    except (SwitchError, OSError) as error:
        raise Refusal(StatusCode.INTERNAL, str(error)) from error
