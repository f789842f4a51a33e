"""What an ONNX or TFLite file would become on the board, worked out without photos."""

from collections import Counter
from pathlib import Path
from typing import Any

from k210_host.base.errors import InputError
from k210_host.kmodel.listing import list_kmodel
from k210_host.kmodel.v3.container import write_model
from k210_host.readers.onnx_file import load_onnx, stated_normalisation
from k210_tools.compile.check.network import read_network
from k210_tools.compile.lay_out.assembly import assemble


def list_onnx(path: Path) -> dict[str, Any]:
    """Like list_kmodel, for the kmodel that `host compile` would make; or else the `obstacle` to making one."""
    model = load_onnx(path)
    found = {"onnx_nodes": dict(Counter(node.op_type for node in model.graph.node).most_common())}
    try:
        network = read_network(model, *stated_normalisation(model))
    except InputError as error:
        return found | {"obstacle": str(error)}
    assembly = assemble(network.order)
    listing = list_kmodel(write_model(assembly.model))
    for op, index in assembly.layer_of.items():
        listing["layers"][index]["node"] = op.name
    return found | listing | {"notes": network.notes}
