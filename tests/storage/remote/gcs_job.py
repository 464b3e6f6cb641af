"""Read gs:// in a parent and then in its forked workers, over TLS as from Google. Run it with no network."""

import datetime
import ipaddress
import json
import os
import socket
import ssl
import sys
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.loopback import free_port
from tests.storage.remote.data import ids, write
from tests.storage.remote.servers import Proxy, serving


def certificate(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=loopback")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + draft.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem))
    return str(path)


class TlsProxy(Proxy):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def finish_request(self, request, address):
        with self.context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)


def main(folder):
    assert socket.if_nameindex()[0][1] == "lo"
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "there is a network"
    TlsProxy.context.load_cert_chain(trusted := certificate(folder / "loopback.pem"))
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-M", "--default-bucket", "bucket"]
    with serving([*command, "-H", "127.0.0.1", "--port", str(port)], port, "/"), TlsProxy(port) as proxy:
        os.environ.update(
            SSL_CERT_FILE=trusted,
            STORAGE_EMULATOR_HOST=f"https://127.0.0.1:{proxy.port}",
            FSSPEC_GS_TOKEN="anon",
            NO_GCE_CHECK="true",
            SHARDFMT_CACHE_DIR=str(folder / "cache"),
        )
        from torch.utils.data import DataLoader

        from adapters.torch import ShardDataset

        dataset = ShardDataset(write("gs://bucket/set", 4))
        assert dataset[0]["id"] == 0
        loader = DataLoader(dataset, 64, shuffle=True, num_workers=2, multiprocessing_context="fork", timeout=40)
        print(json.dumps(sorted(ids(loader))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
