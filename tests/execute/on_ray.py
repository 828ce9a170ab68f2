"""Starts a Ray cluster on loopback, and runs studies on it.

Run it only inside a network namespace of its own: a Ray head looks up cloud metadata addresses as
it starts.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6400"
NAMESPACE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]


def isolate(home):
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup]:
        sys.exit("This is not a new network namespace.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(home), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"
    )
    os.environ.update(RAY_health_check_period_ms="500", RAY_health_check_failure_threshold="4")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))


def cluster():
    from ray.cluster_utils import Cluster

    return Cluster()


def node(nodes, name, cpus, gpus=0):
    os.environ["NODE"] = name
    # A node that joins deletes the project's folder and unpacks it anew, so it must not
    # share that of another.
    own = (
        {"gcs_server_port": 6400, "include_dashboard": False}
        if name == "head"
        else {"runtime_env_dir_name": name}
    )
    return nodes.add_node(num_cpus=cpus, num_gpus=gpus, node_ip_address="127.0.0.1", **own)


def run(space):
    command = [sys.executable, "-m", "hpo", "run", space, "--ray", ADDRESS]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(text):
    while not any(
        text in log.read_text() for log in Path("studies/function/trials").glob("*/log.txt")
    ):
        assert study.poll() is None, study.stderr.read()
        time.sleep(0.1)


if __name__ == "__main__":
    isolate(Path.cwd())
    nodes = cluster()
    node(nodes, "head", 1, 1)
    study = run("project/function.yaml")
    wait_for("head")
    second = node(nodes, "second", 1, 1)
    wait_for("second")
    nodes.remove_node(second, allow_graceful=False)
    Path("lost").touch()
    said = {"function": study.communicate()[1]}
    said |= {name: run(f"project/{name}.yaml").communicate()[1] for name in sys.argv[1:]}
    Path("said.json").write_text(json.dumps(said))
