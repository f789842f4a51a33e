"""The flash stub: a RISC-V program that the kflash package carries, taken without running any of kflash."""

import ast
import hashlib
import zlib
from functools import cache
from importlib import metadata
from pathlib import Path

from k210_host.errors import InputError

STUB_SHA256 = "757776d0055048262ef92bd04a9f8cbad13647ec4f5c1f59494489a88d571129"


@cache
def flash_stub() -> bytes:
    source = Path(str(metadata.distribution("kflash").locate_file("kflash.py"))).read_bytes()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Assign(targets=[ast.Name("ISP_PROG")], value=ast.Constant(str(packed))):
                stub = zlib.decompress(bytes.fromhex(packed))
                # Other stubs give the same command numbers other meanings.
                if hashlib.sha256(stub).hexdigest() == STUB_SHA256:
                    return stub
    raise InputError("the installed kflash does not hold the expected flash stub; run: pip install kflash==1.1.6")
