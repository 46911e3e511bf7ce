"""The examples for clusters, as far as they can be checked without their services."""

import os
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import typer.main
from ray.autoscaler._private.util import validate_config
from ray.scripts import scripts
from ruamel.yaml import YAML

from symnets.pipeline import cli, params

ROOT = Path(__file__).parent.parent
CLUSTERS = ROOT / "examples/clusters"
STUDIES = params.load(ROOT / "params.yaml").studies


def parse(line):
    """By the real command's own parser, without running it."""
    program, name, *arguments = line.split()
    group = scripts.cli if program == "ray" else typer.main.get_command(cli.app)
    given = group.commands[name].make_context(name, arguments).params
    assert program == "ray" or given["name"] in STUDIES
    return given


def test_the_cluster_file_meets_rays_schema():
    config = YAML(typ="safe").load(CLUSTERS / "ray-cluster.yaml")
    validate_config(config)
    for line in config["head_start_ray_commands"] + config["worker_start_ray_commands"]:
        parse(line)
    with pytest.raises(Exception, match="head_node_type"):
        validate_config(config | {"head_node_type": "none"})


def test_the_cluster_file_names_an_image_with_a_new_driver():
    config = YAML(typ="safe").load(CLUSTERS / "ray-cluster.yaml")
    assert all("ImageId" in kind["node_config"] for kind in config["available_node_types"].values())


def run_with(stand_ins, folder, *command, **environment):
    for name, body in stand_ins.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    environment["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_kuberay_job_runs_real_commands_in_the_job_on_our_ray(tmp_path):
    """KubeRay has bash run `ray job submit ... -- ENTRYPOINT ;`. That command joins what it is
    given by `list2cmdline`, for the head's shell."""
    text = (CLUSTERS / "kuberay-job.yaml").read_text()
    spec = YAML(typ="safe").load(text)["spec"]
    stand_ins = {"ray": 'shift 3; printf "%s\\n" "$@"', "symnets": 'echo "symnets $*"'}
    entrypoint = spec["entrypoint"].replace("/work", str(tmp_path))
    given = run_with(stand_ins, tmp_path, "bash", "-c", f"ray job submit -- {entrypoint} ;")
    job = subprocess.list2cmdline(given.stdout.splitlines())
    ran = run_with(stand_ins, tmp_path, "bash", "-c", job).stdout.splitlines()
    assert len([parse(line) for line in ran]) == 4
    cluster = spec["rayClusterSpec"]
    assert cluster["rayVersion"] == version("ray")
    assert f"generic {cluster['authOptions']['secretName']} --from-literal=auth_token=" in text


def test_the_image_has_what_ray_up_calls_and_shows_its_gpus():
    text = re.sub("#.*", "", (CLUSTERS / "Dockerfile").read_text())
    assert {"rsync", "openssh-client", "boto3", "NVIDIA_VISIBLE_DEVICES=all"} <= set(text.split())


def test_the_image_copies_all_that_a_wheel_needs():
    lines = re.findall(r"^COPY (.*) \S+$", (CLUSTERS / "Dockerfile").read_text(), re.MULTILINE)
    copied = [ROOT / name for line in lines for name in line.split()]
    assert all(path.exists() for path in copied)
    linked = [path.resolve() for path in (ROOT / "pipeline").rglob("*") if path.is_symlink()]
    assert linked
    assert set(linked) <= {path.resolve() for path in copied}


def test_the_slurm_script_starts_a_head_and_workers_and_gives_the_searchs_status(tmp_path):
    stand_ins = {
        "scontrol": "printf 'a\\nb\\nc\\n'",
        # As from SLURM 22.05 to 23.11, a step has one CPU unless it asks for more.
        "srun": 'cpus=1; while [ "$1" != ray ]; do case $1 in --cpus-per-task=*) cpus=${1#*=};; '
        'esac; shift; done; echo $cpus >&2; "$@"',
        "ray": 'echo "ray $*"',
        "python": "echo secret",
        "symnets": 'echo "symnets $*"; [ "$RAY_AUTH_TOKEN" = secret ] && exit 3',
    }
    slurm = {"SLURM_JOB_NODELIST": "[a-c]", "SLURM_JOB_ID": "12345", "SLURM_CPUS_PER_TASK": "8"}
    done = run_with(stand_ins, tmp_path, "bash", CLUSTERS / "search.sbatch", "norb", **slurm)
    assert done.stderr.split() == ["8"] * 3
    assert done.returncode == 3
    started = [given for given in map(parse, done.stdout.splitlines()) if "head" in given]
    assert sorted((given["head"], given["address"]) for given in started) == [
        *[(False, "a:22345")] * 2,
        (True, None),
    ]
