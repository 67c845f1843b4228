"""Joins the user's input into plain text, and cuts that into pieces, only ever between lines.

Plain text is UTF-8 with no byte-order mark, in which every line ends in LF.
"""

import gzip
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from testbed.errors import BadInput

_BLOCK = 1 << 20


def join(inputs: Sequence[Path], encoding: str, text: Path) -> None:
    with text.open("wb") as output:
        for path in inputs:
            output.writelines(_plain(path, encoding))


def _plain(path: Path, encoding: str) -> Iterator[bytes]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            block, last = file.read(_BLOCK).removeprefix("\ufeff"), "\n"
            while block:
                yield block.encode()
                block, last = file.read(_BLOCK), block[-1]
            yield b"\n" * (last != "\n")
    except UnicodeError:
        raise BadInput(
            f"{path}: not {encoding.upper()} text. If it is text, give its encoding as "
            "`workload.encoding`, such as cp1252 or utf-16."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: not a whole gzip file ({error}). Compress it again.") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Make it readable.") from None


def split(texts: Sequence[Path], pieces: Sequence[Path]) -> None:
    """Spread the lines of plain texts, in order, over `pieces`. Some may be left empty."""
    total, written = sum(path.stat().st_size for path in texts), 0
    with closing(_whole_lines(texts)) as reader:
        next(reader)
        for number, piece in enumerate(pieces, start=1):
            end = total * number // len(pieces)
            with piece.open("wb") as file:
                while written < end:
                    written += file.write(reader.send(min(end - written, _BLOCK)))


def _whole_lines(texts: Sequence[Path]) -> Generator[bytes, int, None]:
    """Answers each size sent to it with about that much text, up to a line's end."""
    wanted = yield b""
    for path in texts:
        with path.open("rb") as file:
            while block := file.read(wanted - 1) + file.readline():
                wanted = yield block
