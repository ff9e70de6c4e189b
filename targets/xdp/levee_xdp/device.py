"""The XDP switch as the P4Runtime server sees it: turns a pipeline config into a program."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path

from finsy.proto import p4i, p4r
from grpc import StatusCode

from levee_xdp import libbpf
from levee_xdp.compiler import compile_source
from levee_xdp.errors import SwitchError, Unsupported
from levee_xdp.files import write_whole
from levee_xdp.libbpf import Descriptor
from levee_xdp.lowering import lower
from levee_xdp.p4runtime.device import Refusal
from levee_xdp.program import Program
from levee_xdp.storage import Layout
from levee_xdp.storage.region import kernel_name
from levee_xdp.storage.table import MemoryTable

Config = p4r.ForwardingPipelineConfig


class XdpPipeline(Program):
    def __init__(
        self,
        config: Config,
        cache: Path,
        inherited: Mapping[str, Descriptor],
        running: Descriptor | None,
    ) -> None:
        layout, object_file = build(config, cache)
        super().__init__(layout, object_file, inherited, running)
        self.config = config
        # The program has no memory for these, but a client may still read their defaults.
        named = {table.preamble.name for table in config.p4info.tables}
        for shape in layout.fixed_tables:
            if shape.name in named:
                self.tables[shape.name] = MemoryTable(shape, mmap(-1, shape.end), is_new=True)


class XdpDevice:
    """Labels each program with its owner and its config, which is how a later process knows it."""

    def __init__(self, directory: Path, owner: str) -> None:
        self._directory, self._owner = directory, owner
        self._cache = directory / "objects"
        self.pipeline: XdpPipeline | None = None
        self._inheritance: Mapping[str, Descriptor] = {}

    def adopt(self, running: Descriptor) -> None:
        """Serves the running program's config from its maps.

        Where the config is lost, or this version lays it out differently, the switch starts with
        no pipeline, and the next one may still keep whichever maps fit.
        """
        self._inheritance = libbpf.program_maps(running)
        for path in self._directory.glob("*.config"):
            if path.stem in self._inheritance and _label(saved := path.read_bytes()) == path.stem:
                config = Config.FromString(saved)
                with suppress(Unsupported):
                    layout = Layout(json.loads(config.p4_device_config))
                    if all(region.kernel_name in self._inheritance for region in layout.regions):
                        self._install(self._load(config, self._inheritance, running))

    async def verify(self, config: Config) -> None:
        with _as_refusal():
            await asyncio.to_thread(build, config, self._cache)

    async def commit(self, config: Config, keep_state: bool) -> XdpPipeline:
        with _as_refusal():
            inherited = self._inheritance if keep_state else {}
            return self._install(await asyncio.to_thread(self._load, config, inherited))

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
        self, config: Config, inherited: Mapping[str, Descriptor], running: Descriptor | None = None
    ) -> XdpPipeline:
        pipeline = XdpPipeline(config, self._cache, inherited, running)
        if pipeline.descriptor is running:
            return pipeline
        saved = config.SerializeToString(deterministic=True)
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


def build(config: Config, cache: Path) -> tuple[Layout, Path]:
    """The layout of a pipeline's state, and its object file."""
    try:
        pipeline_json = json.loads(config.p4_device_config)
        layout = Layout(pipeline_json)
        _check_p4info(config.p4info, layout)
        # Only P4Info knows what a counter counts, and a packet's length costs a helper call.
        units = {counter.spec.unit for counter in config.p4info.counters}
        pipeline_json["counts_bytes"] = bool(units - {p4i.CounterSpec.PACKETS})
        source = layout.c_source() + lower(pipeline_json)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"the device config is not p4c's BMv2 JSON for v1model: {error!r}"
        raise Refusal(StatusCode.INVALID_ARGUMENT, message) from error
    return layout, compile_source(source, cache)


def _check_p4info(info: p4i.P4Info, layout: Layout) -> None:
    """The server checks values against P4Info alone, so it must describe the memory truly."""
    actions = {
        each.preamble.id: (each.preamble.name, tuple(p.bitwidth for p in each.params))
        for each in info.actions
    }
    described: set[tuple[object, ...]] = {
        *((each.preamble.name, each.size) for each in info.counters),
        *((each.preamble.name, each.size) for each in info.registers),
        *((each.preamble.name,) for each in info.digests),
        *(
            (
                table.preamble.name,
                tuple((key.bitwidth, key.match_type == key.LPM) for key in table.match_fields),
                frozenset(actions.get(reference.id) for reference in table.action_refs),
            )
            for table in info.tables
        ),
    }
    present = {
        *((each.name, each.size) for each in layout.counters),
        *((each.name, group.size) for group in layout.register_groups for each in group.registers),
        *((each.name,) for each in layout.digests),
        *(
            (
                table.name,
                tuple((key.width, key.is_prefix) for key in table.fields),
                frozenset((action.name, action.widths) for action in table.actions),
            )
            for table in (*layout.tables, *layout.fixed_tables)
        ),
    }
    undescribed = {(each.name,) for each in layout.digests} - described
    if names := sorted(str(name) for name, *_ in (described - present) | undescribed):
        message = f"P4Info and the device config disagree about {', '.join(names)}"
        raise Refusal(StatusCode.INVALID_ARGUMENT, message)
