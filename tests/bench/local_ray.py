"""A real Ray cluster of two nodes that listens on loopback only, and speaks to nothing else.

Each node has one GPU, which is only Ray's bookkeeping. `narrow` may use one core, so it is another machine.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from poolbench.worker import sessions


@contextmanager
def local_cluster():
    """Yield the cluster's address, and the variables that a driver needs."""
    # A socket's path may hold 107 bytes, which pytest's folders would pass.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {
            "HOME": folder,
            "RAY_AUTH_MODE": "disabled",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # Or it reports once that statistics are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or it swaps 127.0.0.1 for an outside address.
            "RAY_TMPDIR": folder,
            "RAY_memory_monitor_refresh_ms": "0",
        }
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        with subprocess.Popen([sys.executable, __file__], env=os.environ | environment, **options) as keeper:
            try:
                address = keeper.stdout.readline().strip()
                assert address.startswith("127.0.0.1:")
                yield SimpleNamespace(address=address, environment=environment)
            finally:
                sessions.kill(keeper.pid)


def _keep_cluster():
    from ray.cluster_utils import Cluster

    cluster = Cluster(enable_token_auth=False)
    cores = sorted(os.sched_getaffinity(0))
    for name, own_cores in (("wide", cores), ("narrow", cores[:1])):
        folder = Path.home() / name  # For its device's lock and its builds.
        folder.mkdir()
        os.environ.update(NODE_NAME=name, TMPDIR=str(folder), XDG_CACHE_HOME=str(folder))
        os.sched_setaffinity(0, own_cores)
        cluster.add_node(num_gpus=1, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
    print(cluster.address, flush=True)
    sys.stdin.read()  # It ends when the tests do, however they end.


if __name__ == "__main__":
    _keep_cluster()
