"""For each neuron, how often it is active, and the images that excite it most."""

import pandas as pd
import torch
from torch import Tensor

from faultlens.core.engine import Samples
from faultlens.core.engine.inspection.activations import Layer, Trace
from faultlens.core.engine.pixels import to_bytes
from faultlens.core.engine.preprocessing import Preprocessing
from faultlens.core.inputs.data.arrays import resized
from faultlens.core.methods.coverage.nc import NC
from faultlens.core.store.writer import RunWriter

_FAVOURITES = 6  # images for each neuron
_MIN_PER_LAYER = 8
_MAX_PER_LAYER = 128
_MAX_IN_ALL = 2048
_THUMBNAIL_SIDE = 48
_THUMBNAIL_BATCH = 32


class NeuronMap:
    def __init__(self, layers: list[Layer], active: NC, device: torch.device) -> None:
        each = min(_MAX_PER_LAYER, max(_MIN_PER_LAYER, _MAX_IN_ALL // len(layers)))
        self._names: list[tuple[str, int]] = []
        columns = []
        start = 0
        for layer in layers:
            for unit in range(min(each, layer.size)):
                self._names.append((layer.name, unit))
                columns.append(start + unit)
            start += layer.size
        self._columns = torch.tensor(columns, device=device)
        self._active = active
        self._values = torch.empty(0, len(columns), device=device)
        self._places = torch.empty(0, len(columns), dtype=torch.long, device=device)
        self._counts = torch.zeros(len(columns), device=device)
        self._seen = 0

    def add(self, trace: Trace, places: Tensor) -> None:
        self._counts += self._active.hits(trace)[:, self._columns].sum(0)
        self._seen += len(places)
        values = torch.cat([self._values, trace.values[:, self._columns]])
        self._values, best = values.topk(min(_FAVOURITES, len(values)), dim=0)
        new = places.to(values.device)[:, None].expand(-1, len(self._columns))
        self._places = torch.cat([self._places, new]).gather(0, best)

    def write(self, samples: Samples, out: RunWriter) -> None:
        """Store the table `neurons`, whose `pictures` are rows of the pictures of that name."""
        shown, pictures = self._places.cpu().unique(return_inverse=True)
        steps = Preprocessing(resize=str(min(_THUMBNAIL_SIDE, *samples.shape[1:])))
        batches = samples.batches(_THUMBNAIL_BATCH, torch.device("cpu"), shown)
        thumbnails = [to_bytes(resized(batch.x, steps)) for batch in batches]
        out.pictures("neurons", torch.cat(thumbnails).numpy())
        table = pd.DataFrame(self._names, columns=["layer", "neuron"])
        columns = {
            "pictures": pictures.T.tolist(),
            "values": self._values.T.tolist(),
            "labels": samples.labels[self._places.cpu()].T.tolist(),
        }
        out.table("neurons", table.assign(active=(self._counts / self._seen).tolist(), **columns))
