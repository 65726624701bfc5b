import subprocess

from harness.writers import write_file
from support import noise
from support.mocks import bucket


def test_an_endpoint_is_read_only_if_its_certificate_is_trusted(dataset, server, certificate):
    content = write_file(dataset / "large", noise(3_000_000)).read_bytes()
    dataset.upload()
    server.take_requests()
    refused = dataset.run("cat", "files/large", endpoint=server.tls_url)
    assert (refused.returncode, b"AWS_CA_BUNDLE" in refused.stderr) == (1, True)
    assert server.take_requests() == []
    config = write_file(dataset.home / "config", f"[default]\nca_bundle = {certificate}".encode())
    for env in [{"AWS_CA_BUNDLE": str(certificate)}, {"AWS_CONFIG_FILE": str(config)}]:
        assert dataset.run("cat", "files/large", endpoint=server.tls_url, env=env).stdout == content


def test_a_certificate_that_is_its_own_authority_is_refused_with_the_remedy(dataset):
    path = dataset.home / "default.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=loopback"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path.with_suffix(".key")]
    subprocess.run([*command, "-out", path], check=True, capture_output=True)
    dataset.use_tls(path)
    refused = dataset.run("ls", source="s3://bucket", endpoint=dataset.serve(bucket({})).url)
    assert b"basicConstraints=CA:FALSE" in refused.stderr
    assert b"AWS_CA_BUNDLE" in refused.stderr
