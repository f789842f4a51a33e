"""Named tensors from a weights file, read without running any code that the file may hold."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from k210_host.base.errors import InputError

STATE_KEYS = ("model_state", "state_dict", "model_state_dict", "model")


def read_state(path: Path) -> dict[str, Tensor]:
    """A .safetensors or .npz file, a saved state dict, or a checkpoint that holds one."""
    try:
        content = _read(path)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which could run code when loaded; "
            "save the weights alone with torch.save(model.state_dict(), FILE)"
        ) from error
    except (
        OSError,
        EOFError,
        KeyError,
        IndexError,
        RuntimeError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        SafetensorError,
    ) as error:
        raise InputError(f"cannot read weights from {path}: {error}") from error
    if isinstance(content, dict):
        inner = next((content[key] for key in STATE_KEYS if isinstance(content.get(key), dict)), content)
        state = {str(name).removeprefix("module."): value for name, value in inner.items() if torch.is_tensor(value)}
        if state:
            return state
    raise InputError(f"{path} holds no state dict, neither at its top nor under {', '.join(STATE_KEYS)}")


def _read(path: Path) -> object:
    if path.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(path)
    if path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            return {name: torch.from_numpy(np.asarray(arrays[name])) for name in arrays}
    return torch.load(path, map_location="cpu", weights_only=True)
