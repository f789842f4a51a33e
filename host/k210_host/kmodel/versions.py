"""Telling kmodel versions apart, and saying what can be done with each."""

from typing import Literal

from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_KMODEL_BYTES

Runtime = Literal["maixpy", "canmv"]
"""Whose code runs the layers that the KPU does not."""

MAX_LAYERS = 1024
MAX_OUTPUTS = 64

_VERSION_OF_HEAD = {b"LDMK\4\0\0\0": 4, b"LDMK\5\0\0\0": 5}
_ENCRYPTED_HEADS = (b"\x13\x27\0\0", b"LDMS", b"LDME")
_SWAP_WORDS = (
    "import array,sys; a=array.array('I',open(sys.argv[1],'rb').read()); a.byteswap(); a.tofile(open(sys.argv[2],'wb'))"
)
_EXPLANATIONS = {
    3: "this is a kmodel V3",
    4: "this is a kmodel V4 (nncase 0.2), and this job needs another version",
    5: "this is a kmodel V5 (nncase 1.x), which no MaixPy build loads (kpu.load gives error 2002 or 2015); "
    "compile the source model to V3 with `host compile`",
}


def identify(head: bytes) -> int | None:
    """The version that a file's first eight bytes name."""
    return 3 if head[:4] == b"\3\0\0\0" else _VERSION_OF_HEAD.get(bytes(head[:8]))


def require_version(data: bytes, wanted: int) -> None:
    if len(data) > MAX_KMODEL_BYTES:
        raise InputError(f"a kmodel of {len(data):,} bytes is over the limit of {MAX_KMODEL_BYTES:,}")
    version = identify(data)
    if version != wanted:
        raise InputError(_EXPLANATIONS[version] if version else _explain_other(data))


def _explain_other(data: bytes) -> str:
    if not data:
        return "this is not a kmodel: the file is empty"
    if data.startswith(b"LDMK"):
        return "this kmodel comes from an nncase newer than any for the K210; compile the ONNX file with `host compile`"
    if data.startswith(_ENCRYPTED_HEADS):
        return (
            "this is an encrypted model (.smodel or .emodel), which only the one board that it was issued to can read; "
            "download the plain .kmodel from MaixHub, or compile the source model with `host compile`"
        )
    if version := identify(data[3::-1] + data[7:3:-1]):
        return (
            f"this is a kmodel V{version} with the bytes of each word swapped, as some flash tools leave it; "
            f'swap them back with: python -c "{_SWAP_WORDS}" SWAPPED.kmodel FIXED.kmodel'
        )
    if data.startswith(b"PK"):
        return "this is a zip or kfpkg archive, not a kmodel; `host bundle` takes the model out of it"
    return (
        f"this is not a kmodel (it starts with {data[:8].hex(' ')}); an ONNX or TFLite file needs `host compile` first"
    )
