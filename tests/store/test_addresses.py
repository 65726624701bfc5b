"""Which address a request goes to. A proxy on loopback sees that, and passes nothing on."""

import pytest
from botocore.config import Config
from botocore.session import Session

from harness.mounts import shardfs
from harness.writers import write_file
from support.mocks import bucket, refusal


@pytest.fixture
def run(dataset):
    """Returns the hosts that `shardfs ls` has asked for, and its message."""
    proxy = dataset.serve(lambda _: refusal(403, "AccessDenied"))

    def run(source, profile="", *options, **variables):
        config = write_file(dataset.home / "config", f"[default]\n{profile}".encode())
        env = {"AWS_CONFIG_FILE": str(config), "HTTPS_PROXY": proxy.url, "HTTP_PROXY": proxy.url}
        env |= {"NO_PROXY": "127.0.0.1", "AWS_REGION": "eu-west-1"} | variables
        outcome = shardfs(dataset.home, "ls", source, *options, env=env)
        hosts = {call.headers["host"].removesuffix(":443") for call in proxy.calls}
        return hosts, outcome.stderr.decode()

    return run


@pytest.mark.parametrize(
    ("region", "name", "settings"),
    [
        ("us-gov-west-1", "bucket", {"use_fips_endpoint": True}),
        ("us-east-2", "bucket", {"use_fips_endpoint": True, "use_dualstack_endpoint": True}),
        ("cn-north-1", "bucket", {"use_dualstack_endpoint": True}),
        ("eu-west-1", "with.dots", {}),
        *[
            (region, "bucket", {})
            for region in ["eusc-de-east-1", "us-iso-east-1", "us-isob-east-1"]
        ],
        *[(region, "bucket", {}) for region in ["eu-isoe-west-1", "us-isof-south-1"]],
    ],
)
def test_the_host_is_the_one_that_botocore_chooses(run, region, name, settings):
    config = Config(signature_version="s3v4", s3={"addressing_style": "virtual"}, **settings)
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    client = Session().create_client("s3", region, config=config, **keys)
    expected = client.generate_presigned_url("list_objects_v2", {"Bucket": name}).split("/")[2]
    profile = "".join(f"{setting} = true\n" for setting in settings)
    hosts, message = run(f"s3://{name}", profile, AWS_REGION=region)
    assert (hosts, "--region" in message) == ({expected}, True)


SERVICES = """endpoint_url = http://any.invalid
services = own
[services own]
s3 =
  endpoint_url = http://store.invalid
"""
VIRTUAL = "s3 =\n  max_concurrent_requests = 1\n  addressing_style = virtual\n"


@pytest.mark.parametrize(
    ("profile", "options", "host"),
    [
        (SERVICES, [], "store.invalid"),
        (SERVICES, ["--addressing", "virtual"], "bucket.store.invalid"),
        (VIRTUAL + SERVICES, [], "bucket.store.invalid"),
        (VIRTUAL + SERVICES, ["--addressing", "path"], "store.invalid"),
        (SERVICES, ["--endpoint-url", "http://given.invalid"], "given.invalid"),
        ("endpoint_url = http://any.invalid", [], "any.invalid"),
    ],
)
def test_a_profile_gives_the_endpoint_and_the_style(run, profile, options, host):
    assert run("s3://bucket", profile, *options)[0] == {host}


def test_a_store_that_refuses_path_style_is_read_with_the_bucket_in_the_host(dataset):
    store = bucket({"a": b"content"})

    def answer(call):
        if call.headers["host"] != "bucket.store.invalid":
            return refusal(400, "PathStyleRequestNotAllowed")
        call.path = f"/bucket{call.path}"
        return store(call)

    where = {"source": "s3://bucket", "endpoint": "http://store.invalid"}
    where["env"] = {"HTTP_PROXY": dataset.serve(answer).url}
    assert b"pass --addressing virtual" in dataset.run("ls", **where).stderr
    assert dataset.run("cat", "files/a", "--addressing", "virtual", **where).stdout == b"content"


def test_with_no_region_the_instance_gives_it(dataset, run):
    instance = dataset.serve(
        lambda _: (200, "cn-northwest-1", {"x-aws-ec2-metadata-token-ttl-seconds": "600"})
    )
    variables = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": instance.url, "AWS_REGION": None}
    assert run("s3://bucket", **variables)[0] == {"bucket.s3.us-east-1.amazonaws.com"}
    assert instance.calls == []
    hosts, _ = run("s3://bucket", **variables, AWS_EC2_METADATA_DISABLED="false")
    assert "bucket.s3.cn-northwest-1.amazonaws.com.cn" in hosts


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("data--usw2-az1--x-s3", "S3 Express directory bucket"),
        ("arn:aws:s3:us-west-2:1:accesspoint/data", "ends in -s3alias"),
        ("mfzwi23gnjvgw.mrap", "give one of its buckets"),
    ],
)
def test_buckets_that_need_other_requests_are_refused_by_name(run, name, remedy):
    hosts, message = run(f"s3://{name}")
    assert (hosts, remedy in message) == (set(), True)
