"""Ports for servers that must come back on the same one."""

import socket

_held = []


def reserved_port():
    """A port that no other test can be given, even while its server is down.

    It stays bound but not listening. Linux lets a server with SO_REUSEADDR listen beside that,
    and hands the port to nobody who asks for a free one.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _held.append(holder)
    return holder.getsockname()[1]
