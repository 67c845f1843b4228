"""Cuts input into pieces of about equal size, only ever between lines."""

from codecs import BOM_UTF8
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from testbed.errors import BadInput

_BLOCK = 1 << 20


def split(inputs: Sequence[Path], pieces: Sequence[Path]) -> None:
    """Spread the inputs' lines, in order, over the files `pieces`. Some may be left empty."""
    total, written = sum(path.stat().st_size for path in inputs), 0
    with closing(_whole_lines(inputs)) as reader:
        next(reader)
        for number, piece in enumerate(pieces, start=1):
            # The last piece takes all that is left: added line ends make it more than `total`.
            end = total * number // len(pieces) if number < len(pieces) else 2 * total
            with piece.open("wb") as file:
                while written < end and (block := reader.send(min(end - written, _BLOCK))):
                    # A task drops a leading byte-order mark. This one is text, so shield it.
                    if block.startswith(BOM_UTF8) and not file.tell():
                        file.write(BOM_UTF8)
                    written += file.write(block)


def _whole_lines(inputs: Sequence[Path]) -> Generator[bytes, int, None]:
    """Answers each size sent to it with about that much text, up to a line's end."""
    wanted = yield b""
    for path in inputs:
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                while text := file.read(wanted - 1) + file.readline():
                    wanted = yield (text if text.endswith("\n") else f"{text}\n").encode()
        except UnicodeDecodeError:
            raise BadInput(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}. Make it readable.") from None
    while True:
        yield b""
