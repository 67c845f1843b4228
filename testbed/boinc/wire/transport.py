"""The client's HTTP side: scheduler calls, transfers, and the port on which a mapper serves.

Each call and each download has a connection of its own. A task's uploads share one.
"""

import asyncio
import hashlib
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from xml.etree.ElementTree import Element

import aiohttp
from aiohttp import web

from testbed.boinc.disk import Disk
from testbed.boinc.messages import File, Peer, WorkReply, WorkRequest
from testbed.boinc.wire import elements as xml
from testbed.boinc.wire import uploads
from testbed.boinc.wire.bodies import blocks_of
from testbed.boinc.wire.project_site import listening
from testbed.boinc.wire.replies import Project, read_reply
from testbed.boinc.wire.requests import write_request
from testbed.boinc.world import CONNECT_SECONDS, STALL_SECONDS, FindOutput, Refused, Unreachable

_BLOCK = 1 << 16


class Transport:
    def __init__(self, project: Project, authenticator: str, address: str, disk: Disk) -> None:
        self._project = project
        self._authenticator = authenticator
        self._address = address
        self._disk = disk
        self.garbles = False  # a fault: it serves wrong bytes
        self._begun: set[str] = set()  # uploads that may have arrived in part

    async def call(self, request: WorkRequest) -> WorkReply:
        body = write_request(request, self._authenticator)
        async with _connection(stall=None) as session:  # the server may hold it for any time
            response = await session.post(f"{self._project.url}scheduler", data=body)
            return read_reply(await response.read(), self._project)

    async def download(self, file: File, job: int, peer: Peer | None) -> str:
        on_server = f"{self._project.url}download/{file.name}"
        url = f"http://{peer.address}/mapreduce/{job}/{file.md5}" if peer else on_server
        md5, path = hashlib.md5(), self._disk.path(file)
        async with _connection(STALL_SECONDS) as session, session.get(url) as response:
            path.unlink(missing_ok=True)  # it may be linked to a file that is served
            transport = response.connection and response.connection.transport
            with path.open("wb") as out:
                async for block in blocks_of(response.content, response.content_length, transport):
                    if out.tell() + len(block) > file.size:
                        raise Refused(f"{file.name} is longer than it should be")
                    md5.update(block)
                    out.write(block)
        return md5.hexdigest()

    async def upload(self, files: tuple[File, ...]) -> None:
        async with _connection(stall=None) as session:
            for file in files:
                offset = 0
                if file.name in self._begun:
                    reply = await self._post(session, uploads.write_size_query(file.name))
                    offset = min(file.size, xml.whole(reply, "file_size"))
                self._begun.add(file.name)
                head = uploads.write_head(uploads.Upload(file, offset, self._authenticator))
                length = {"Content-Length": str(len(head) + file.size - offset)}
                await self._post(session, self._body(head, file, offset), headers=length)
        self._begun.difference_update(file.name for file in files)

    async def serve(self, find: FindOutput) -> None:
        async def output(http: web.Request) -> web.StreamResponse:
            file = find(int(http.match_info["job"]), http.match_info["md5"])
            if file is None or http.query_string:
                raise web.HTTPNotFound
            if self.garbles:
                return web.Response(body=b"?" * file.size)
            return web.FileResponse(self._disk.path(file))

        site = web.Application()
        # The paper's file request template. Nothing else is answered.
        site.router.add_get("/mapreduce/{job:[0-9]{1,9}}/{md5:[0-9a-f]{32}}", output)
        host, _, port = self._address.partition(":")
        async with listening(site, host, int(port)):
            await asyncio.Future()

    async def _body(self, head: bytes, file: File, offset: int) -> AsyncIterator[bytes]:
        with self._disk.path(file).open("rb") as data:
            data.seek(offset)
            yield head + data.read(_BLOCK)
            while block := data.read(_BLOCK):
                yield block

    async def _post(self, session: aiohttp.ClientSession, body: Any, **options: Any) -> Element:
        url = f"{self._project.url}file_upload_handler"
        async with session.post(url, data=body, **options) as response:
            reply = xml.parse(await response.read(), "data_server_reply")
        if (status := xml.whole(reply, "status")) != uploads.OK:
            failure = Unreachable if status == uploads.TRY_AGAIN else Refused
            raise failure(reply.findtext("message") or "the upload did not arrive whole")
        return reply


@asynccontextmanager
async def _connection(stall: float | None) -> AsyncIterator[aiohttp.ClientSession]:
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=stall)
    connector = aiohttp.TCPConnector(socket_factory=_probed_socket)
    try:
        async with aiohttp.ClientSession(
            connector=connector, timeout=timeout, raise_for_status=True
        ) as session:
            yield session
    except aiohttp.ClientResponseError as error:
        failure = Refused if 400 <= error.status < 500 else Unreachable
        raise failure(f"HTTP {error.status}") from error
    except (aiohttp.ClientError, TimeoutError, xml.Malformed) as error:
        raise Unreachable(str(error) or "no answer") from error


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Keep-alive probes tell a held request from one whose server has vanished."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return connection
