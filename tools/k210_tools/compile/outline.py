"""What an ONNX file would become on the board, worked out without photos."""

from collections import Counter
from pathlib import Path
from typing import Any

from k210_host.base.errors import InputError
from k210_host.inference.onnx_file import load_onnx
from k210_host.kmodel.container import write_model
from k210_host.kmodel.listing import list_kmodel
from k210_tools.compile.assembly import assemble
from k210_tools.compile.network import read_network


def list_onnx(path: Path) -> dict[str, Any]:
    """Like list_kmodel, for the kmodel that `host compile` would make; or else the `obstacle` to making one."""
    model = load_onnx(path)
    found = {"onnx_nodes": dict(Counter(node.op_type for node in model.graph.node).most_common())}
    try:
        assembly = assemble(read_network(model, (0.0,), (1.0,)))
    except InputError as error:
        return found | {"obstacle": str(error)}
    listing = list_kmodel(write_model(assembly.model))
    for op, index in assembly.layer_of.items():
        listing["layers"][index]["node"] = op.name
    return found | listing
