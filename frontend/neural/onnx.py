"""A speaker model in ONNX, run without torch."""

import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import numpy as np

from voxbayes.compute import parallel
from voxbayes.compute.device import PLAIN_CPU
from voxbayes.compute.resources import current, using
from voxbayes.core.checks import check_choice
from voxbayes.core.component import Fitted, derived, register
from voxbayes.core.tree import VERSION, Node
from voxbayes.errors import InputError
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.neural.embedding import FrameExtractor
from voxbayes.frontend.neural.families import FAMILIES, Signature
from voxbayes.frontend.neural.onnx_runtime import open_session

_OUR_KEY = "voxbayes"
_MOST_THREADS = 4  # for one recording; the layers are too small to share among more
_PROBE_SECONDS = 1.5, 2.3
_SHAPES = "(batch, frames, bins) or (batch, samples)"


def describe_export(features: Features, origin: str) -> dict[str, str]:
    """The metadata by which our own export finds its features, and stands in for the network that it came from."""
    if features.detector.clone().fingerprint != features.detector.fingerprint:
        raise InputError("an ONNX file can name a speech detector, but cannot hold one that you trained. Save as .h5.")
    return {_OUR_KEY: json.dumps({"features": features.to_settings(), "origin": origin, "version": VERSION})}


@register
@dataclass(eq=False)
class OnnxExtractor(FrameExtractor):
    """A speaker model in ONNX, which runs without torch. It takes (batch, frames, bins) or (batch, samples).

    `load` opens one, and gives it the `features` of its family. If the file does not tell the family, it embeds only
    after `with_family`.
    """

    model_ = Fitted[np.ndarray]()  # the file's bytes
    dim_ = Fitted[int]()  # once the features are known
    exported_from_ = Fitted[str | None](None)  # the fingerprint of the network that it stands in for

    @classmethod
    def _build(cls, node: Node) -> Self:
        model = super()._build(node)
        return model if "features" in node.children else model._recognized()

    def _recognized(self) -> Self:
        signature = self._signature()
        if _OUR_KEY in signature.metadata:
            try:
                ours = json.loads(signature.metadata[_OUR_KEY])
            except json.JSONDecodeError:
                raise InputError(f"its metadata under {_OUR_KEY!r} is damaged. Export it again.") from None
            if "version" in ours:
                features = Features.from_settings(ours["features"])
            else:
                features = Features.from_node(Node(Features.stored_name(), ours["features"], version=1))
            return self._probed(features, str(ours["origin"]))
        family = signature.family()
        if family:
            return self._probed(signature.features(family), None)
        if signature.bins:
            self.features = self.features.clone(mels=signature.bins)
        return self

    def _signature(self, threads: int = 1) -> Signature:
        session = self._session(threads)
        inputs, metadata = session.get_inputs(), session.get_modelmeta().custom_metadata_map
        if len(inputs) != 1 or len(inputs[0].shape) not in (2, 3) or inputs[0].type != "tensor(float)":
            found = "; ".join(f"{item.name} {item.shape}" for item in inputs)
            raise InputError(f"is no speaker model with one float input of {_SHAPES}. It takes: {found}.")
        fixed = [size if isinstance(size, int) else None for size in inputs[0].shape[1:]]
        takes_waveform = fixed in ([None], [1, None])
        if fixed[0] and not takes_waveform:
            raise InputError(f"takes {inputs[0].shape}. Export it as {_SHAPES}, with any number of frames or samples.")
        outputs = tuple(output.name for output in session.get_outputs())
        return Signature(inputs[0].name, outputs, takes_waveform, fixed[-1], metadata)

    def with_family(self, family: str) -> Self:
        """A copy with the features of this family of models, such as "wespeaker" or "3d-speaker"."""
        signature = self._signature()
        check_choice("family", family, signature.possible_families())
        if signature.framework in FAMILIES and not family.startswith(signature.framework):
            raise InputError(f"the model's metadata says that its family is {signature.framework}, not {family}.")
        return self.with_features(signature.features(family))

    def with_features(self, features: Features) -> Self:
        """A copy with these features, for a model of none of the known families."""
        if self.exported_from_:
            raise InputError("this model was exported by voxbayes, and knows its own features.")
        return self._probed(features, None)

    def require_fitted(self) -> None:
        if not hasattr(self, "dim_"):
            families = ", ".join(self._signature().possible_families())
            raise InputError(
                "the ONNX model does not tell which features it was trained on, and others give wrong vectors. "
                f"Name its family, one of: {families}. Give it as `family=`."
            )

    def _probed(self, features: Features, exported_from: str | None) -> Self:
        """A copy with these features, once it has run on two lengths of them."""
        if self._signature().takes_waveform and features.kind != "waveform":
            raise InputError(f'the model takes a waveform, not a {features.kind}. Start from the preset "waveform".')
        rng, model = np.random.default_rng(0), copy(self)
        model.features, model.exported_from_ = features, exported_from
        model._session = self._session
        vectors = [model.embed_sound(rng.normal(0, 0.1, round(seconds * features.rate))) for seconds in _PROBE_SECONDS]
        model.dim_ = np.stack(vectors).shape[1]
        model._session = self._session
        return model

    def embed_sound(self, samples: np.ndarray) -> np.ndarray:
        """The vector of any samples at the features' rate, whether or not they hold speech."""
        with using(PLAIN_CPU):
            frames = self.features.clone(vad=False).transform(samples)
        with using(jobs=1):  # not worth opening a second session
            return self._embed_pieces([frames])[0]

    @property
    def dim(self) -> int:
        """The length of a vector."""
        self.require_fitted()
        return self.dim_

    @property
    def origin(self) -> str:
        return self.exported_from_ or super().origin

    def to_onnx(self) -> bytes:
        return self.model_.tobytes()

    @derived
    def _session(self) -> Callable[[int], Any]:
        """Gives the session of so many threads, and opens each only once."""
        return cache(partial(open_session, self.model_))

    def _embed_pieces(self, pieces: Sequence[np.ndarray]) -> np.ndarray:
        """One at a time, since the model cannot be told what is padding. Each gets a core, or a lone one several."""
        device = current().device
        is_lone_on_cpu = len(pieces) == 1 and device is device.host  # a GPU would only hold the model twice
        threads = min(current().jobs, _MOST_THREADS) if is_lone_on_cpu else 1
        session, signature = self._session(threads), self._signature(threads)
        waveform_shape = (1,) * (len(session.get_inputs()[0].shape) - 1) + (-1,)

        def embed(frames: np.ndarray) -> np.ndarray:
            batch = frames.reshape(waveform_shape) if signature.takes_waveform else frames[None]
            try:
                outputs = session.run(None, {signature.input: np.ascontiguousarray(batch, np.float32)})
            except Exception as error:
                raise InputError(f"the ONNX model fails on features of shape {frames.shape} ({error}).") from None
            vectors = [output.ravel() for output in outputs if 1 < output.size == output.shape[-1]]
            if len(vectors) != 1:
                shapes = ", ".join(str(output.shape) for output in outputs)
                raise InputError(f"the ONNX model must give one vector for a recording, but it gives {shapes}.")
            return vectors[0]

        return np.stack(parallel.run(embed, pieces))
