import socket
from contextlib import ExitStack

import pytest

# A hard limit on open files, as in many containers, and time limits that a test can wait for.
SET_UP = """
import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from tiercel.serve import connections; connections.IDLE_SECONDS, connections.TRANSFER_SECONDS = {seconds}, {seconds}
"""
HEAD = b"POST /recommend HTTP/1.1\r\nHost: x\r\n"


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


@pytest.mark.parametrize("sent", [b"", HEAD + b"Content-Length: 99\r\n\r\n{"], ids=["idle", "mid-request"])
def test_more_connections_than_files_stop_nothing_and_log_nothing(serving, trained, sent):
    with serving(trained.bundle, set_up=SET_UP.format(seconds=600)) as client, ExitStack() as stack:
        connections = []
        for _ in range(600):
            connections.append(stack.enter_context(connect(client)))
            connections[-1].sendall(sent)
        assert client.get("/health").json()["status"] == "ok"
        assert client.post("/recommend", json={"user_id": "user-0001"}).json()["source"] == "personal"
        assert is_closed(connections[0])
    assert client.log == ""


def test_a_client_that_stalls_or_trickles_is_cut_off(serving, trained):
    with serving(trained.bundle, set_up=SET_UP.format(seconds=0.5)) as client, ExitStack() as stack:
        stalled = {
            sent: stack.enter_context(connect(client)) for sent in (b"", HEAD, HEAD + b"Content-Length: 9\r\n\r\n")
        }
        for sent, connection in stalled.items():
            connection.sendall(sent)
        with connect(client) as trickle, pytest.raises(ConnectionError):
            trickle.sendall(HEAD + b"X-Slow: ")
            trickle.settimeout(0.05)
            for _ in range(600):
                trickle.sendall(b"x")
                with pytest.raises(TimeoutError):
                    if not trickle.recv(1):
                        raise ConnectionResetError
        assert all(map(is_closed, stalled.values()))
        # Loading the ranker takes longer than the limit, and that is not the client's time.
        assert client.post("/score", json={"rows": [{"user_id": "a", "item_id": "b"}]}).status_code == 200
    assert client.log == ""
