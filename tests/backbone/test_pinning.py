from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

from cape_spark import InputError
from cape_spark.backbone.pinning import pin_checkpoint
from cape_spark.storage.paths import open_path


@pytest.mark.parametrize(("status", "is_bad_input"), [(401, True), (404, True), (429, False), (503, False)])
def test_only_the_hubs_refusal_of_a_name_is_bad_input(monkeypatch, tmp_path, status, is_bad_input):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", "RepoNotFound" * is_bad_input)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        with pytest.raises((InputError, OSError), match="shop/tiger") as raised:
            pin_checkpoint("shop/tiger", open_path(tmp_path / "absent"), None)
        hub.shutdown()
    assert isinstance(raised.value, InputError) == is_bad_input
