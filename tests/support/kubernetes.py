"""A real Kubernetes API server on loopback, with no nodes: it validates and stores, and runs nothing."""

import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import trustme
import yaml

from tests.support.oap import free_ports
from tests.support.service import eventually


@contextmanager
def api_server(folder):
    """Yields a client and the path of a kubeconfig."""
    etcd, peer, port = free_ports(3)
    authority, token = trustme.CA(), secrets.token_hex()
    ca, pem, tokens, kubeconfig = (folder / name for name in ("ca.pem", "server.pem", "tokens", "kubeconfig"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tokens.write_text(f"{token},tester,tester,system:masters\n")
    url, etcd_url = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{etcd}"
    kubeconfig.touch(mode=0o600)
    kubeconfig.write_text(
        yaml.safe_dump(
            {
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(ca)}}],
                "users": [{"name": "test", "user": {"token": token}}],
            }
        )
    )
    commands = (
        f"etcd --data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:{peer}"
        f" --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url}",
        f"kube-apiserver --etcd-servers={etcd_url} --bind-address=127.0.0.1 --secure-port={port}"
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none"
        " --service-cluster-ip-range=10.0.0.0/24"
        " --tls-cert-file=server.pem --tls-private-key-file=server.pem --token-auth-file=tokens"
        " --service-account-key-file=server.pem --service-account-signing-key-file=server.pem"
        f" --service-account-issuer={url} --disable-admission-plugins=ServiceAccount",
    )
    with ExitStack() as stack:
        log = stack.enter_context((folder / "kubernetes.log").open("w"))
        processes = []
        for command in commands:
            processes.append(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))
            stack.enter_context(processes[-1])
            stack.callback(processes[-1].kill)
        client = stack.enter_context(
            httpx.Client(
                base_url=url,
                headers={"authorization": f"Bearer {token}"},
                verify=ssl.create_default_context(cafile=ca),
                trust_env=False,
                timeout=60,
            )
        )

        def ready():
            assert all(process.poll() is None for process in processes), f"see {log.name}"
            with suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        eventually(ready, 180)
        yield client, kubeconfig
