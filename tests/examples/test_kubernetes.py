"""The manifests: their schema, and their containers' commands, run with no cluster."""

import json
import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from harness import PROJECT, SHARDFS
from harness.mounts import Mount, is_mounted, wait_until
from harness.servers import environment
from harness.writers import image_samples, write_shard

SHARDS = 20


def manifest(name):
    return yaml.safe_load((PROJECT / f"examples/cluster/{name}.yaml").read_text())


@pytest.mark.parametrize("name", ["index-job", "train-pod"])
def test_a_manifest_fits_the_schema(name):
    document = manifest(name)
    kubernetes_validate.validate(document, "1.37", strict=True)
    document["spec"]["misspelt"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(document, "1.37", strict=True)


@pytest.fixture
def start(dataset):
    """Starts a container's command or a probe's, with its volumes in the test's folder."""
    for number in range(SHARDS):
        write_shard(dataset / f"shard-{number:02}.tar", image_samples(number, 3, 100, 3 * number))
    dataset.upload()

    def here(text):
        text = text.replace("s3://registry/corpus/v3", dataset.url)
        return re.sub("/(mnt|var/cache)/", rf"{dataset.home}/\1/", text)

    def start(container, probe=None, **variables):
        command = container[probe]["exec"]["command"] if probe else container["command"]
        variables |= {one["name"]: here(one["value"]) for one in container.get("env", [])}
        settings = environment(
            SHARDFS_ENDPOINT_URL=dataset.server.url, HOME=str(dataset.home), **variables
        )
        settings["PATH"] = f"{SHARDFS.parent}:{settings['PATH']}"
        process = subprocess.Popen(list(map(here, command)), env=settings, stdout=subprocess.PIPE)
        dataset.cleanup.enter_context(process)
        dataset.cleanup.callback(process.terminate)
        return process

    return start


def test_the_jobs_pods_index_every_shard(dataset, server, start):
    job = manifest("index-job")["spec"]
    [container] = job["template"]["spec"]["containers"]
    for number in range(job["completions"]):
        assert start(container, JOB_COMPLETION_INDEX=str(number)).wait(30) == 0
    server.take_requests()
    info = dataset.run("cat", "datasets/shard.tar/info.json", "--cache-dir", dataset.home / "new")
    assert json.loads(info.stdout)["samples"] == 3 * SHARDS
    assert [get.key for get in server.take_gets() if ".shardfs/" not in get.key] == []


def test_the_sidecar_serves_the_pod_and_its_probes_tell_the_truth(dataset, start):
    pod = manifest("train-pod")["spec"]
    [sidecar], [training] = pod["initContainers"], pod["containers"]
    mount = Mount(dataset.home / "mnt/shardfs/data", dataset.home)

    def passes(probe):
        return start(sidecar, probe).wait(30) == 0

    # The kubelet may kill a container and start it again, and at last it sends SIGTERM.
    for is_killed in [True, False]:
        assert not passes("startupProbe")
        process = start(sidecar)
        wait_until(lambda: passes("startupProbe"))
        mount.find_processes()
        mount.crash()
        assert passes("livenessProbe")
        assert json.loads(start(training).communicate(timeout=30)[0])["samples"] == 3 * SHARDS
        mount.kill() if is_killed else process.terminate()
        process.wait(30)
        assert not passes("livenessProbe")
    assert (process.returncode, is_mounted(mount.path)) == (0, False)
