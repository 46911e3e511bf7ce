"""Real Ray nodes in a process of their own, which takes orders on its input."""

import json
import os
import subprocess
import sys
from pathlib import Path

KIND, DASHBOARD, AGENT, HEAD = sys.argv[1], *map(int, sys.argv[2:])
MEMORY = 200_000_000


def fixed(count):
    """A head, and so many workers of one CPU."""
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 0, "object_store_memory": MEMORY, "dashboard_port": DASHBOARD}
    head |= {"_system_config": {"gcs_rpc_server_reconnect_timeout_s": 5}, "include_dashboard": True}
    head |= {"dashboard_agent_listen_port": AGENT}  # two clusters may be up at once
    tokens = os.environ["RAY_AUTH_MODE"] == "token"
    cluster = Cluster(initialize_head=True, head_node_args=head, enable_token_auth=tokens)
    try:

        def add():
            node = cluster.add_node(num_cpus=1, object_store_memory=MEMORY)
            return {node.node_id: node}

        workers = {name: node for _ in range(count) for name, node in add().items()}
        print(json.dumps({"address": cluster.address}), flush=True)
        for line in sys.stdin:
            order, argument = json.loads(line)
            if order == "remove":
                cluster.remove_node(workers.pop(argument), allow_graceful=False)
            if order == "add":
                workers |= add()
            print(json.dumps({"nodes": list(workers)}), flush=True)
    finally:
        for node in cluster.list_all_nodes():
            node.kill_all_processes(check_alive=False, allow_graceful=False)


def autoscaled():
    """A head alone. Ray's `AutoscalingCluster` would first stop every Ray on the machine."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    def kind(most, **resources):
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    address = f"127.0.0.1:{HEAD}"
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": {"gcs_address": address, "launch_multiple": True},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": kind(0, CPU=0),
            "cpu": kind(1, CPU=1, object_store_memory=MEMORY),
            "gpu": kind(1, CPU=1, GPU=1, object_store_memory=MEMORY),
        },
        "auth": {},
        "idle_timeout_minutes": 5,
    }
    config["provider"] |= dict.fromkeys(
        ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
    )
    # By its class, since the wheel lacks the defaults that its name would ask for.
    config["provider"] |= {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider"}
    for stage in ("initialization", "setup", "head_setup", "worker_setup", "worker_start_ray"):
        config[f"{stage}_commands"] = []
    config |= {"head_start_ray_commands": [], "file_mounts": {}, "cluster_synced_files": []}
    Path("cluster.json").write_text(json.dumps(config))
    settings = dict.fromkeys(
        ("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "PYTHONUNBUFFERED"), "1"
    )
    for name in ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"):
        settings[name] = fake.FAKE_HEAD_NODE_ID
    options = {"port": HEAD, "dashboard-port": DASHBOARD, "dashboard-agent-listen-port": AGENT}
    options |= {"include-dashboard": True}
    options |= {"num-cpus": 0, "object-store-memory": MEMORY, "autoscaling-config": "cluster.json"}
    head = subprocess.Popen(
        ["ray", "start", "--head", "--block", *(f"--{k}={v}" for k, v in options.items())],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        next(line for line in head.stdout if "block" in line)
        print(json.dumps({"address": address}), flush=True)
        sys.stdin.read()
    finally:
        head.kill()


if KIND == "autoscaled":
    autoscaled()
else:
    fixed({"fixed": 2, "single": 1}[KIND])
