"""One cache of features for a whole cluster, which need share no storage: an actor beside the
driver keeps it in the driver's store."""

from collections.abc import Mapping, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from symnets.backbones.cache import Cache


class _Keeper:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self.cache.get(keys)

    def put(self, features: Mapping[str, bytes]) -> None:
        self.cache.put(features)


class Shared:
    """`cache`, as any worker can reach it. It lasts as long as the driver that made it."""

    def __init__(self, cache: Cache) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        options: Any = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
        actor = ray.remote(_Keeper).options(scheduling_strategy=here, **options)
        self.keeper: Any = actor.remote(cache)

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found: Any = ray.get(self.keeper.get.remote(keys))
        return dict(found)

    def put(self, features: Mapping[str, bytes]) -> None:
        ray.get(self.keeper.put.remote(features))
