"""Limits the size of a request's headers, which uvicorn's fast parser does not."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    """An HTTP connection that refuses a request whose headers go on for too long."""

    _head: int | None = 0  # The bytes received for the headers so far, or None within a body.

    def data_received(self, data: bytes) -> None:
        """Parse some bytes, unless they take the headers past the limit."""
        if self._head is not None:
            allowed, self._head = _MOST_BYTES - self._head, self._head + len(data)
            super().data_received(data[:allowed])
            if self._head is not None and self._head > _MOST_BYTES:
                self.send_400_response("The request's headers are too large.")
            data = data[allowed:]
        if data and not self.transport.is_closing():
            super().data_received(data)

    def on_headers_complete(self) -> None:
        """Stop counting."""
        self._head = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        """Begin to count for the next request."""
        self._head = 0
        super().on_message_complete()
