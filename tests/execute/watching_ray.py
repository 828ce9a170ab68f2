"""Watches a study on a Ray cluster through the dashboard, and saves the pages that it saw.

Run it only inside a network namespace of its own, as `on_ray.py` is run.
"""

import http.client
import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import on_ray


def get(path):
    connection = http.client.HTTPConnection(host)
    connection.request("GET", path)
    return connection.getresponse()


def wait_while_running(condition):
    while not condition():
        assert study.poll() is None, study.stderr.read()
        time.sleep(0.2)


if __name__ == "__main__":
    on_ray.isolate(Path.cwd())
    nodes = on_ray.cluster()
    on_ray.node(nodes, "head", 1)
    serving = [sys.executable, "-m", "hpo", "dashboard", "--port", "0"]
    dashboard = subprocess.Popen(serving, stdout=subprocess.PIPE, text=True)
    host = urlsplit(dashboard.stdout.readline().strip()).netloc
    study = on_ray.run("project/space.yaml")

    wait_while_running(lambda: get("/").headers["Location"] != "/studies")
    study_path = get("/").headers["Location"]
    paths = {"study": study_path, "trial": f"{study_path}/trials/0"}
    wait_while_running(lambda: b"7.25" in get(paths["trial"]).read())
    seen = {f"running {name}": get(path).read().decode() for name, path in paths.items()}
    Path("go").touch()
    study.communicate()
    seen |= {f"finished {name}": get(path).read().decode() for name, path in paths.items()}
    Path("seen.json").write_text(json.dumps(seen))
    dashboard.terminate()
