import shutil
import signal
import socket
import ssl
from contextlib import suppress

import pytest
from cryptography import x509

from shiftbell.errors import InvalidError, UnavailableError
from shiftbell_hub.access import tls
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from shiftbell_hubclient import HubClient
from tests.support.certificates import write_certificate
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        client_max_body_size 32m;
        location / {{
            proxy_pass {hub};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $http_connection;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_read_timeout 5m;
        }}
    }}
}}
"""


async def test_off_loopback_the_token_alone_vouches_for_the_hub(tmp_path, monkeypatch):
    # Tests stay on loopback, so the hub is told that this address is not.
    monkeypatch.setattr(tls, "is_loopback", lambda host: False)
    options = HubOptions(state_dir=tmp_path, port=0)
    async with serving(options) as hub:
        admin = (tmp_path / "admin.token").read_text()
        async with HubClient(hub.url, admin) as client:
            token = (await client.create_token("agent", "devtest")).token
    async with serving(options) as hub:
        assert hub.url.startswith("https://")
        async with HubClient(hub.url, token) as agent:
            assert (await agent.who_am_i()).role == "agent"
        secret = token.partition(".")[0]
        for wrong, why in ((f"{secret}.{'0' * 64}", "not the one"), (secret, "not trusted")):
            async with HubClient(hub.url, wrong) as agent:
                with pytest.raises(UnavailableError, match=why):
                    await agent.who_am_i()
    certificate = x509.load_pem_x509_certificate((tmp_path / "tls.pem").read_bytes())
    assert certificate.not_valid_before_utc.year == 1970


def test_a_token_never_leaves_the_host_in_the_clear():
    with pytest.raises(InvalidError, match="in the clear"):
        HubClient("http://hub.invalid:8470", "sb_token")


async def test_the_operators_certificate_is_served(site, tmp_path):
    cert, key = write_certificate(tmp_path)
    await site.start_hub("--tls-cert", cert, "--tls-key", key)
    site.env["SHIFTBELL_HUB"] = site.url.replace("http:", "https:")
    assert "not trusted" in (await site.run("env", "list", code=1)).err
    assert "devtest" in (await site.run("env", "list", env={"SSL_CERT_FILE": str(cert)})).out
    mismatch = await site.run("hub", "--state-dir", "other", "--tls-cert", cert, code=2)
    assert "cannot be used" in mismatch.err


async def test_a_reload_takes_a_renewed_certificate_and_survives_a_broken_one(site, tmp_path):
    cert, key = write_certificate(tmp_path)
    await site.start_hub("--tls-cert", cert, "--tls-key", key)
    write_certificate(tmp_path)
    renewed = cert.read_text()
    site.hub.signal(signal.SIGHUP)
    await site.hub.printed("Read the certificate again")
    key.write_text("half written")
    site.hub.signal(signal.SIGHUP)
    await site.hub.printed("Keeping the old certificate")
    assert ssl.get_server_certificate(("127.0.0.1", site.port)) == renewed


async def test_agents_and_operators_work_through_nginx(site, tmp_path):
    cert, _ = write_certificate(tmp_path)
    await site.start_hub("--behind-proxy")
    port = reserved_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, hub=site.url))
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    site.start("-p", tmp_path, "-c", "nginx.conf", "-e", "stderr", program=nginx)

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    await eventually(listening)
    url = f"https://127.0.0.1:{port}"
    site.env |= {"SHIFTBELL_HUB": url, "SSL_CERT_FILE": str(cert)}
    await site.start_agent("line-1", url=url)
    (tmp_path / "job.yaml").write_text(
        "apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {name: job, project: p}\n"
        "spec: {every: 1s, command: echo, args: [through the proxy]}\n"
    )
    await site.run("run", "job.yaml", "--env", "devtest", "--no-logs")
    await site.start("logs", "p/job", "--env", "devtest", "--follow").printed("through the proxy")
