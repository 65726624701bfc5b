from harness import servers
from harness.writers import write_file
from support import noise


def test_an_endpoint_is_read_over_tls_only_if_its_certificate_is_trusted(dataset):
    content = write_file(dataset / "large", noise(3_000_000)).read_bytes()
    certificate = servers.write_certificate(dataset.home / "loopback.pem")
    with servers.counting_server(dataset.folder, certificate) as server:
        where = {"source": f"s3://{servers.BUCKET}", "endpoint": server.tls_url}
        refused = dataset.run("cat", "files/large", **where)
        assert (refused.returncode, b"certificate" in refused.stderr) == (1, True)
        assert server.take_requests() == []
        mount = dataset.mount(**where, env={"AWS_CA_BUNDLE": str(certificate)})
        assert (mount / "files/large").read_bytes() == content
