"""The server's settings. Each is a command-line option and a GRAPHTAP_ environment variable."""

from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import (
    ByteSize,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, CliSuppress, SettingsConfigDict

from graphtap.machine import usable_cores, usable_memory
from graphtap.protocol.wire import DEFAULT_PORT


class Settings(BaseSettings):
    """Serve graphs over HTTP. Each option can also be set as GRAPHTAP_<OPTION>."""

    model_config = SettingsConfigDict(
        env_prefix="GRAPHTAP_",
        env_ignore_empty=True,
        cli_prog_name="graphtap serve",
        cli_kebab_case=True,
        use_attribute_docstrings=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    """The port to listen on."""
    token: SecretStr | None = None
    """What clients must present. Prefer GRAPHTAP_TOKEN: other users can see a command line."""
    read_token: SecretStr | None = None
    """A second token, which cannot create, change or delete a graph."""
    tls_cert: FilePath | None = None
    """A certificate chain, to serve HTTPS."""
    tls_key: FilePath | None = None
    """Its private key."""
    allow_anonymous: bool = False
    """Serve anyone who can connect, on any address, without a token."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d{1,4})?)$")
    """Where graphs live: cpu, cuda, cuda:N, or auto, which takes a GPU if one works."""
    gpu_memory_bytes: ByteSize | None = None
    """Graphs past this much GPU memory stay on the host; by default 70% of what is free."""
    ray: str | None = None
    """A Ray cluster's address, to keep graphs in shards there. Its nodes need the data folder."""
    shards: int = Field(1, ge=1, le=1024)
    """How many shards, with --ray. Each takes a GPU only with --device cuda."""
    shard_cores: PositiveInt | None = None
    """The cores that Ray reserves for each shard, and so its threads; by default none."""
    shard_memory_bytes: ByteSize | None = None
    """The memory that Ray reserves for each shard; by default none."""
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("graphtap"))
    """Where graphs are stored; by default in the user's data folder."""
    memory_bytes: ByteSize = Field(default_factory=lambda: ByteSize(usable_memory() * 6 // 10))
    """Graphs past this much host memory are served from their files; by default 60% of it."""
    threads: PositiveInt = Field(default_factory=usable_cores)
    """Worker threads; by default one for each core, within any CPU quota."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe messages to log."""

    reply_pool_bytes: ByteSize = Field(
        default_factory=lambda: ByteSize(min(usable_memory() // 4, 16 << 30))
    )
    """Memory for replies of 1 MiB or more, so also the largest; by default 25%, up to 16 GiB."""
    max_body_bytes: ByteSize = Field("1GiB")  # type: ignore[assignment]
    """The largest frame that an operation accepts."""
    max_json_bytes: ByteSize = Field("64MiB")  # type: ignore[assignment]
    """The largest JSON request, and the most array data in a JSON reply."""
    max_graph_bytes: ByteSize = Field("1TiB")  # type: ignore[assignment]
    """The largest upload."""
    max_graph_nodes: PositiveInt = Field(default_factory=lambda: usable_memory() // 48)
    """The most nodes in a graph; by default one for every 48 bytes of memory."""
    max_request_bytes: ByteSize = Field(
        default_factory=lambda: ByteSize(min(usable_memory() // 8, 8 << 30))
    )
    """One request's working memory; by default an eighth of memory, up to 8 GiB."""
    max_queued_requests: PositiveInt = 512
    """Operations that may wait or run in each lane; more are refused."""
    max_queued_bytes: ByteSize = Field("2GiB")  # type: ignore[assignment]
    """The bodies of those operations, together."""
    max_sampled_edges: int = Field(2**27, ge=1, le=2**29)
    """The most edges that one request may sample."""

    lease_seconds: PositiveFloat = 60
    """When a shared buffer that is not released is left to its client, and an idle one freed."""
    stall_seconds: PositiveFloat = 30
    """When a client that has stopped reading its reply is cut off."""
    shutdown_seconds: PositiveFloat = 2
    """How long requests in flight may take after SIGTERM. The rest get 503."""
    replaced_seconds: PositiveFloat = 300
    """How long after its last use an earlier version counts as in use, and stays in memory."""
    history_seconds: PositiveFloat = 86_400
    """How long an untagged version stays on disk after it was last current or used."""
    history_bytes: ByteSize | None = None
    """The most disk that such versions take. They never take more than half of what is left."""

    checkpoint_seconds: PositiveFloat = 1
    """Store a changed graph anew once its log takes this long to replay, and again for each GB."""

    parent_socket: CliSuppress[int | None] = None
    """For `graphtap.local`: an inherited socket to serve on."""
    parent_pid: CliSuppress[int | None] = None
    """For `graphtap.local`: the process to end with."""
    temporary: CliSuppress[bool] = False
    """For `graphtap.local`: the data folder is ours alone, to be removed at the end."""

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, port: object) -> object:
        """Kubernetes sets GRAPHTAP_PORT=tcp://... in each pod, if a Service is named graphtap."""
        return DEFAULT_PORT if str(port).startswith("tcp://") else port

    @field_validator("shards")
    @classmethod
    def _needs_ray(cls, shards: int, others: ValidationInfo) -> int:
        if shards > 1 and not others.data.get("ray"):
            raise ValueError("shards need a cluster: give --ray ADDRESS")
        return shards
