"""The routes' back ends, with the default one standing in for any that fails."""

import asyncio
import logging
from typing import Any

import aiohttp
import msgspec
from wyoming.event import Event

from ..dispatcher import DEFAULT_ROUTE, Dispatcher
from ..errors import StreamdError
from .backends import CONNECT_S, backend
from .config import RouterConfig
from .utterance import Utterance

_log = logging.getLogger(__name__)


def new_session() -> aiohttp.ClientSession:
    """A connection for each request, since a server may close an idle one just as it is reused."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_S),
    )


class Recognisers:
    def __init__(self, config: RouterConfig, session: aiohttp.ClientSession) -> None:
        self.table, self._config, self._backends = config.table(), config, {}
        for route, target in config.targets().items():
            try:
                self._backends[route] = backend(target, session, config.trusted_network)
            except StreamdError as error:
                raise StreamdError(f'route "{route}": {error}') from error

    def new_dispatcher(self) -> Dispatcher[bytes]:
        return Dispatcher(self.table, deadline_s=self._config.deadline_s)

    async def transcribe(self, utterance: Utterance) -> tuple[str, Event]:
        """The route that answered, and its `transcript`. The utterance may still be growing."""
        route = await utterance.route
        try:
            return route, await self._attempt(route, utterance)
        except StreamdError:
            if route == DEFAULT_ROUTE:
                raise
        return DEFAULT_ROUTE, await self._attempt(DEFAULT_ROUTE, utterance)

    async def _attempt(self, route: str, utterance: Utterance) -> Event:
        attempt = asyncio.create_task(self._backends[route].transcribe(utterance))
        try:
            either: list[asyncio.Future[Any]] = [attempt, utterance.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            patience_s = self._config.timeout_s + utterance.form.seconds(utterance.audio)
            return await asyncio.wait_for(attempt, patience_s)
        except (StreamdError, OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            cause = "it did not answer in time" if isinstance(error, TimeoutError) else error
            _log.warning(failure := f'route "{route}" failed: {cause}')
            raise StreamdError(failure) from error
        finally:
            attempt.cancel()
