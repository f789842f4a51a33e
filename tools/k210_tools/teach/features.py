"""What a large pretrained vision model makes of each photo, kept on disk because it is slow to work out."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download

from k210_host.base.errors import InputError
from k210_host.base.files import read_text, write_atomically
from k210_host.vision.preprocess import IMAGENET, normalise, preprocess
from k210_tools.teach import dinov2

SIZE_PX = 224
BATCH_PHOTOS = 4
PHOTOS_PER_FILE = 256


class FeatureExtractor:
    def __init__(self, model_name: str, folder: Path) -> None:
        self.model_name = model_name
        self.folder = folder / hashlib.sha256(_identity(model_name).encode()).hexdigest()[:12]
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def features(self, photos: Mapping[str, Path], progress: Callable[[int, int], None]) -> dict[str, np.ndarray]:
        """One vector for each photo. Keys are the photos' SHA-256, so a killed or widened run repeats little."""
        known: dict[str, np.ndarray] = {}
        for file in sorted(self.folder.glob("[!.]*.safetensors")):
            known |= safetensors.numpy.load_file(file)
        missing = [digest for digest in photos if digest not in known]
        fresh: dict[str, np.ndarray] = {}
        for start in range(0, len(missing), BATCH_PHOTOS):
            digests = missing[start : start + BATCH_PHOTOS]
            fresh.update(zip(digests, self._extract([photos[digest] for digest in digests]), strict=True))
            progress(start + len(digests), len(missing))
            if len(fresh) >= PHOTOS_PER_FILE or digests[-1] == missing[-1]:
                write_atomically(self.folder / f"{digests[-1][:16]}.safetensors", safetensors.numpy.save(fresh))
                known, fresh = known | fresh, {}
        return {digest: known[digest] for digest in photos}

    @cached_property
    def _model(self) -> Callable[[torch.Tensor], torch.Tensor]:
        try:
            config = json.loads(read_text(self._file("config.json")))
            if dinov2.can_run(config):
                return dinov2.Dinov2(
                    config, safetensors.torch.load_file(self._file("model.safetensors"), self.device.type)
                )
            import transformers

            transformers.logging.disable_progress_bar()
            model = transformers.AutoModel.from_pretrained(self.model_name, trust_remote_code=False)
        except (OSError, ValueError, InputError, safetensors.SafetensorError) as error:
            raise InputError(f"cannot load the teacher {self.model_name}: {str(error).splitlines()[0]}") from error
        if model.main_input_name != "pixel_values":
            raise InputError(f"{self.model_name} is not a vision model, so it cannot be a teacher")
        network = model.to(self.device).eval()
        return lambda pictures: network(pixel_values=pictures).last_hidden_state

    def _file(self, name: str) -> Path:
        folder = Path(self.model_name)
        return folder / name if folder.is_dir() else Path(hf_hub_download(self.model_name, name))

    @torch.inference_mode()
    def _extract(self, paths: list[Path]) -> np.ndarray:
        pictures = np.stack([preprocess(path, SIZE_PX, SIZE_PX) for path in paths])
        inputs = torch.from_numpy(normalise(pictures, *IMAGENET)).to(self.device)
        hidden = self._model(inputs)
        if hidden.ndim == 4:
            return hidden.mean((2, 3)).float().cpu().numpy()
        # A transformer's class token, beside the mean of its patches.
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1).float().cpu().numpy()


def _identity(model_name: str) -> str:
    """A local model can change under its name."""
    folder = Path(model_name)
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return "\n".join([model_name, *(f"{file.name} {file.stat().st_mtime_ns}" for file in files)])
