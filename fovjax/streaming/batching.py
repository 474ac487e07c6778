"""Answers the requests that arrive together in one call, without making any of them wait."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from fovjax.errors import BatchError

_MOST = 64  # A batch holds up the event loop, so a longer queue is split.


class Batcher:
    """Collects the items that tasks submit during one turn of the event loop.

    While a batch is being answered, new requests wait in their sockets. So batches grow with the
    load, and a lone request is answered at once.

    Args:
        answer: A function from some items to their answers. It may raise a `BatchError`.
    """

    def __init__(self, answer: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        self._answer, self._waiting = answer, list[tuple[Any, asyncio.Future[Any]]]()

    async def __call__(self, item: Any) -> Any:
        """Return the answer to one item, or raise its error."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((item, future := loop.create_future()))
        return await future

    def _flush(self) -> None:
        batch, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        for (_, future), outcome in zip(batch, self._outcomes([x for x, _ in batch]), strict=True):
            if not future.cancelled():
                failed = isinstance(outcome, Exception)
                (future.set_exception if failed else future.set_result)(outcome)

    def _outcomes(self, items: Sequence[Any]) -> Sequence[Any]:
        """Return each item's answer or error. One item's fault never reaches another."""
        try:
            return self._answer(items)
        except BatchError as error:
            return [error.refused.get(k, answer) for k, answer in enumerate(error.answers)]
        except Exception as error:
            return [self._outcomes([x])[0] for x in items] if len(items) > 1 else [error]
