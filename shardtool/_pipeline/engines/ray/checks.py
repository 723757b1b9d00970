"""Whether every node can take part in a job, found before any work starts."""

import uuid
from contextlib import suppress
from typing import Any

from shardtool._core.errors import ShardtoolError, StorageError
from shardtool._core.storage import Place
from shardtool._core.version import __version__
from shardtool._pipeline.engines.ray import RUNTIME, result_of

Node = dict[str, Any]


def check_nodes(
    nodes: list[Node], inputs: list[tuple[Place, int]], shared: dict[str, Place]
) -> None:
    """Every node must have this version, see these inputs, and share these folders."""

    def version() -> str:  # This travels as code, since the node may lack shardtool.
        try:
            return __import__("shardtool").__version__
        except ImportError as error:
            return f"missing ({error})"

    for node, found in _on_each(nodes, version):
        if found != __version__:
            raise ShardtoolError(
                f"On the Ray node {node}, shardtool is {found}; here it is {__version__}. "
                "Install the same version on every node."
            )
    token = uuid.uuid4().hex
    for folder in shared.values():
        (folder / token).write(token.encode(), durable=False)
    try:
        for node, problem in _on_each(nodes, _unreachable, inputs, shared, token):
            if problem:
                raise StorageError(
                    f"The Ray node {node} {problem} Every node needs the inputs, the output "
                    "and the scratch folder: use S3, or a shared disk under the same path."
                )
    finally:
        for folder in shared.values():
            (folder / token).remove()


def _on_each(nodes: list[Node], function: Any, *arguments: Any) -> list[tuple[str, Any]]:
    import ray

    pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    remote = ray.remote(num_cpus=0, runtime_env=RUNTIME)(function)
    calls = [
        remote.options(scheduling_strategy=pinned(node["NodeID"], soft=False)).remote(*arguments)
        for node in nodes
    ]
    found = []
    for node, call in zip(nodes, calls, strict=True):
        with suppress(ShardtoolError):  # The node has just died, and will get no task.
            found.append((f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})", result_of(call)))
    return found


def _unreachable(inputs: list[tuple[Place, int]], shared: dict[str, Place], token: str) -> str:
    try:
        for place, size in inputs:
            found = place.stat()
            if found is None or found.size != size:
                return f"does not see the input {place} as this machine does."
        for name, folder in shared.items():
            if (folder / token).read() != token.encode():
                return f"does not share the {name} {folder} with this machine."
            probe = folder / uuid.uuid4().hex
            probe.write(b"", durable=False)
            probe.remove()
    except ShardtoolError as error:
        return f"fails: {error}"
    return ""
