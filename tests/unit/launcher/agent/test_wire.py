import io
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.agent import wire
from launcher.agent.authentication import SignedChannel


@given(st.lists(st.tuples(st.binary(max_size=10), st.text(), st.binary()), max_size=5))
def test_messages_survive_any_noise_between_them(items):
    data = b"".join(noise + wire.encode({"text": text}, blob) for noise, text, blob in items)
    stream = io.BytesIO(data)
    received = list(iter(lambda: wire.receive(stream), None))
    assert received == [({"text": text}, blob) for _, text, blob in items]


@pytest.mark.parametrize(("secret", "expected"), [("right", b"start"), ("wrong", b"")])
def test_a_signed_channel_passes_only_frames_made_with_the_secret(secret, expected):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def knock():
            with socket.create_connection(listener.getsockname()) as connection:
                SignedChannel(connection, secret, is_server=False).send(b"start")

        threading.Thread(target=knock).start()
        with listener.accept()[0] as connection:
            assert SignedChannel(connection, "right", is_server=True).receive() == expected
