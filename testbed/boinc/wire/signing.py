"""BOINC's code signing, without which the stock client runs no program.

It is RSA-1024 over MD5: a format to be compatible with, and no real security.
"""

from textwrap import wrap
from typing import NamedTuple, Self

_BYTES, _PUBLIC_EXPONENT = 128, 65537


class SigningKey(NamedTuple):
    modulus: int
    private_exponent: int

    @classmethod
    def generate(cls) -> Self:
        from cryptography.hazmat.primitives.asymmetric import rsa

        key = rsa.generate_private_key(_PUBLIC_EXPONENT, 8 * _BYTES).private_numbers()
        return cls(key.public_numbers.n, key.d)

    def public_text(self) -> str:
        return f"{8 * _BYTES}\n{_hex_block(self.modulus, _PUBLIC_EXPONENT)}"

    def sign(self, md5: str) -> str:
        padded = b"\x00\x01" + (b"\x00" + md5.encode()).rjust(_BYTES - 2, b"\xff")
        return _hex_block(pow(int.from_bytes(padded), self.private_exponent, self.modulus))


def _hex_block(*numbers: int) -> str:
    digits = "".join(number.to_bytes(_BYTES).hex() for number in numbers)
    return "\n".join([*wrap(digits, 64), ".", ""])
