"""A recipe as components, none of them trained yet: its branches' extractors and back ends, and one calibration."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from voxbayes.backend.calibration.calibration import Calibration
from voxbayes.backend.pipeline import Backend
from voxbayes.core.checks import check_choice
from voxbayes.core.component import Component
from voxbayes.core.files import names_hdf5
from voxbayes.core.registry import resolve
from voxbayes.data.embeddings import Embeddings
from voxbayes.data.formats.onnx import HUB, names_onnx
from voxbayes.data.stats import Stats
from voxbayes.data.utterances import Utterances
from voxbayes.errors import InputError, about, import_extra, some
from voxbayes.experiments import idle
from voxbayes.experiments.catalog import Tables
from voxbayes.experiments.datasets import Datasets, together
from voxbayes.experiments.field import Field
from voxbayes.experiments.sections import (
    CONFIG_SECTIONS,
    NETWORK_SECTIONS,
    SECTIONS,
    DataFiles,
    ExtractorSource,
    Fusion,
    Reporting,
    Study,
    sections_within,
)
from voxbayes.experiments.settings import INLINE_CONFIGS, Settings, scorer_class, spelled_out
from voxbayes.frontend.extractor import Extractor
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.extractor import IVectorExtractor
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.neural.distributed import ProcessGroup
from voxbayes.frontend.neural.extractor import ARCHITECTURE, NeuralExtractor
from voxbayes.frontend.neural.importing import import_network, names_importable
from voxbayes.frontend.neural.onnx import OnnxExtractor
from voxbayes.frontend.neural.search import Search
from voxbayes.ladder.model import Ladder
from voxbayes.ladder.pseudo_labels import PseudoLabeler
from voxbayes.system.loading import load_part

log = logging.getLogger(__name__)
Built = TypeVar("Built", bound=Component)
_OWN_FILES = ("system", "scores", "search", "calibration")  # a network is stored under its name
_FINETUNED_SECTIONS = [name for name in NETWORK_SECTIONS if name not in ARCHITECTURE]


class NamedExtractor(NamedTuple):
    """Outside a study, the first one's `name` is empty. Unless it is `given`, the run trains it."""

    name: str
    model: Extractor | None
    given: bool
    ubm: UBM | None = None  # of an i-vector extractor that the run trains


class Recipe:
    """Building it checks every setting. A section acts if it is built here, and is refused if it is not.

    `used` holds each of those sections in full. A branch is one of `extractors` under `backend`. Or it is one of
    `systems`, on the extractor of its name or else on the first.
    """

    def __init__(self, settings: Settings, data: Datasets) -> None:
        self._given, self.used = settings, Settings()
        self._data = data
        self.files = self._use(DataFiles, "data")
        self.reporting = self._use(Reporting, "evaluation")
        self.study = self._use(Study, "study") if "study" in settings.tables else None
        self.field = self._field()
        self.calibration = self._calibration()
        self.features: Features | None = None  # those of the first extractor, if it says
        self.finetuning: dict[str, NeuralExtractor] = {}  # each network's second stage
        self.extractors = self._networks(self.study) if self.study else [self._one_extractor()]
        self.backend = self._backend()
        self.systems = {} if self.study else self._systems()
        self.ladder = self._use(Ladder, "ladder") if "ladder" in self.systems else None
        self.labeler = self._use(PseudoLabeler, "pseudo") if self.paper == "dku" else None
        self.search = self._search() if self.paper == "darts" else None
        self._refuse_unused()
        self._refuse_idle()
        if self.study or self.ladder:
            import_extra("torch", "neural", "This recipe")
        if self.calibration.model == "xgboost":
            import_extra("xgboost", "xgboost", "This recipe")

    @property
    def paper(self) -> str:
        return self.study.paper if self.study else "thu" if self.systems else "none"

    @property
    def trains_ivectors(self) -> bool:
        return self.extractors[0].ubm is not None

    @property
    def needs_dev(self) -> bool:
        """Whether something is trained here that has no other way to leave the calibration's speakers out."""
        trains_to_the_end = not all(own.given or own.ubm for own in self.extractors)
        return trains_to_the_end or self.ladder is not None or self.paper not in ("none", "thu")

    @property
    def tunes_on_dev(self) -> bool:
        """Held-out training speakers say nothing of an unlabelled domain, and would undo the adaptation to it."""
        return bool(self._data.dev or (self.needs_dev and not self._data.unlabeled))

    # Which settings act

    def _use(self, kind: type[Built], section: str) -> Built:
        return self._note(section, self._given.build(kind, section))

    def _note(self, section: str, component: Built) -> Built:
        table, refused = spelled_out(component) | self._given.table(section), idle.idle_keys(section, component)
        self.used.tables[section] = {key: value for key, value in table.items() if key not in refused}
        return component

    def _refuse_changes(self, section: str, why: str, actual: Component | None = None) -> None:
        """A section that does not act may only repeat what holds anyway: the `actual` settings, or the defaults."""
        given = self._given.table(section)
        if section == "features":
            base = actual if isinstance(actual, Features) else Features()
            keys = list(given) if spelled_out(self._given.features(base=base)) != spelled_out(base) else []
        else:
            wanted = spelled_out(self._given.build(SECTIONS[section], section))
            held = spelled_out(actual or SECTIONS[section]())
            keys = [key for key in given if wanted.get(key) != held.get(key)]
        if keys:
            raise InputError(f"[{section}] has no effect {why}. Leave out {some(f'{section}.{key}' for key in keys)}.")
        self.used.tables[section] = {}

    def _refuse_unused(self) -> None:
        for section in self._given.tables:
            check_choice("section", section, [*SECTIONS, INLINE_CONFIGS])
            if section not in (*self.used.tables, INLINE_CONFIGS):
                self._refuse_changes(section, "in this recipe")
        if self.files.ubm and not self.trains_ivectors:
            raise InputError("data.ubm has no effect here, since no i-vector extractor is trained. Leave it out.")

    def _refuse_idle(self) -> None:
        """The keys that need something of the data, or of another section."""
        data, field, weights = self._data, self.field, self.calibration.weights
        fused = 1 if self.paper in ("graph", "darts") else len(self.systems or self.extractors)
        backends = list(self.systems.values()) or [self.backend]
        dev = self.tunes_on_dev
        copied = data.train if field and field.training_share else None  # at most once
        cohorts = [source.value for source in (data.train, copied, data.unlabeled) if source]
        circumstances: dict[idle.Circumstance, object] = {
            idle.FUSION: fused > 1,
            idle.TUNING: any(map(idle.tunes_itself, backends)),
            idle.DRAWN_COHORT: idle.may_draw_cohort(self.backend.normalization, cohorts),
            idle.UNLABELED_LADDER: data.unlabeled,
        }
        if self.paper in ("none", "thu"):  # the others give their back ends a cohort
            circumstances[idle.NORMALIZING] = any(idle.may_normalize(own, cohort=None, dev=dev) for own in backends)
        if field:
            shares_copies = field.calibration_copies and "acoustics" in self.calibration.quality
            circumstances[idle.NEW_VOICES] = self.trains_ivectors
            circumstances[idle.COPYING] = field.training_share or shares_copies
            circumstances[idle.COPYING_FOR_CALIBRATION] = shares_copies or not field.calibration_copies
        self._given.acting_under(circumstances)
        self.used = self.used.acting_under(circumstances)
        if weights is not None and fused > 1 and (self.calibration.greedy or len(weights) != fused):
            raise InputError(f"calibration.weights must hold a number for each of the {fused} systems, without greedy.")

    # Extractors

    def _one_extractor(self) -> NamedExtractor:
        table = self._given.table("extractor")
        own = {name: table.pop(name) for name in ExtractorSource().get_params() if name in table}
        choice = self._note("extractor", Settings({"extractor": own}).build(ExtractorSource, "extractor"))
        source = choice.source
        names_class = ":" in source and not source.startswith(HUB) and not Path(source).suffix
        if table and not names_class:
            check_choice("setting of [extractor]", next(iter(table)), choice.get_params())
        if choice.family and (names_class or source in ("ivector", "none")):
            raise InputError("extractor.family has no effect here. It is for a given ONNX model.")
        if isinstance(self._data.train.value, Embeddings):
            if source not in ("ivector", "none"):
                raise InputError("the data is embeddings already, so the extractor has no effect. Leave it out.")
            for section in ("features", "ubm", "ivector"):
                self._refuse_changes(section, "on data that is embeddings")
            return NamedExtractor("", None, given=True)
        if source == "none":
            raise InputError(
                f"this recipe trains no extractor, and the data is {type(self._data.train.value).__name__}. "
                "Give embeddings, or name an extractor as extractor.source. You can pass it as `extractor=`."
            )
        if source == "ivector":
            return NamedExtractor("", ubm=self._ubm(), model=self._use(IVectorExtractor, "ivector"), given=False)
        if names_class:
            model = self._users_extractor(source, table)
            return NamedExtractor("", model, given=not hasattr(model, "fit"))
        return NamedExtractor("", self._stored_extractor(choice), given=True)

    def _ubm(self) -> UBM:
        """The one that the user gave, or that any statistics carry, or else one to train on the audio."""
        parts = [source.value for source in (self._data.train, self._data.unlabeled) if source]
        stats = next((part for part in parts if isinstance(part, Stats)), None)
        if self.files.ubm:
            ubm = load_part(UBM, self.files.ubm)
        elif stats is None:
            ubm = self._note("ubm", self._given.ubm(together(parts)))  # type: ignore[arg-type]
            if isinstance(parts[0], Utterances) and ubm.features:
                self.features = self._note("features", ubm.features)
                if self.used.table("features").get("preset", "auto") == "auto":
                    self.used.update("features", preset="8k" if ubm.features.rate == 8000 else "16k")
            else:
                self._refuse_changes("features", "on data that is features already")
            return ubm
        elif stats.ubm is None:
            raise InputError("the statistics carry no UBM. Name it as data.ubm. You can pass it as `ubm=`.")
        else:
            ubm = UBM.from_node(stats.ubm)
        self.features = ubm.features_
        self._refuse_changes("ubm", "on a UBM that is trained already", ubm)
        self._refuse_changes("features", "on a UBM that is trained already", ubm.features_)
        return ubm

    def _users_extractor(self, name: str, table: dict[str, object]) -> Extractor:
        kind = resolve(name, Extractor)  # type: ignore[type-abstract]
        model = Settings({"extractor": table}).build(kind, "extractor")
        if "features" in sections_within(kind):
            self.features = self._note("features", self._given.features(base=vars(model)["features"]))
            model = model.clone(features=self.features)
        return self._note("extractor", model)

    def _stored_extractor(self, choice: ExtractorSource) -> Extractor:
        model = load_extractor(choice.source, choice.family)
        if isinstance(model, OnnxExtractor):
            with about(choice.source):
                if self._given.table("features") not in ({}, {"preset": "auto"}) and not model.exported_from_:
                    model = model.with_features(self._given.features(base=model.features))
                model.require_fitted()
        self.features = getattr(model, "features", None) or getattr(getattr(model, "ubm_", None), "features_", None)
        self._refuse_changes("features", "on an extractor that knows its own", self.features)
        if self.features:
            self._note("features", self.features)
        return model

    def _networks(self, study: Study) -> list[NamedExtractor]:
        ProcessGroup.current().require_alone("A recipe")
        for role, data in self._data.by_role().items():
            if not isinstance(data.value, Utterances):
                raise InputError(f"a recipe with networks starts from audio, but the {role} data is not audio.")
        networks: list[NamedExtractor] = []
        family = self._given.build(ExtractorSource, "extractor").family
        if any(map(names_importable, study.networks)):
            self._refuse_changes("extractor", "in this recipe", ExtractorSource(family=family))
            self.used.update("extractor", family=family)
        for number, source in enumerate(study.networks, 1):
            path = Path(source)
            name = path.parent.name if path.stem == "extractor" and path.parent.name else path.stem
            if name in (*(network.name for network in networks), *_OWN_FILES):
                name = f"{name}-{number}"
            with about(source):
                model = self._network(source, family)
                if study.finetuning:
                    self.finetuning[name] = self._second_stage(study.finetuning, model)
            networks.append(NamedExtractor(name, model, given=_is_trained(source)))
            self.features = self.features or model.features
        self._refuse_idle_in_all([own.model for own in networks if not own.given])
        return networks

    def _refuse_idle_in_all(self, networks: Sequence[Extractor | None]) -> None:
        """A key of the recipe holds for all its networks, and need act in only one of them."""
        for section in NETWORK_SECTIONS if networks else ():
            first, *others = (idle.idle_keys(section, getattr(network, section)) for network in networks)
            self._given.refuse_idle(section, {key: first[key] for key in first if all(key in own for own in others)})

    def _config(self, source: str) -> Settings:
        inline = self._given.table(INLINE_CONFIGS).get(source)
        if inline is None:
            return Settings.of_config(source)
        try:
            tables = msgspec.convert(inline, Tables)
        except msgspec.ValidationError as error:
            raise InputError(f"[{INLINE_CONFIGS}] must hold the tables of a config ({error}).") from None
        for section in tables:
            check_choice("table", section, CONFIG_SECTIONS)
        return Settings(tables)

    def _shared(self, sections: Iterable[str]) -> Settings:
        """The recipe's own keys, which hold for all its networks."""
        shared = self._given.only(sections)
        self.used.tables |= shared.tables
        return shared

    def _network(self, source: str, family: str | None) -> NeuralExtractor:
        if names_importable(source):
            return import_network(source, family=family)
        if names_hdf5(source):
            return load_part(NeuralExtractor, source)
        model = self._config(source).overlaid(Settings(self._shared(NETWORK_SECTIONS).tables)).network()
        self.used.update(INLINE_CONFIGS, **{source: Settings.of_network(model).tables})
        return model

    def _second_stage(self, source: str, network: NeuralExtractor) -> NeuralExtractor:
        """The network's settings, then the recipe's, then the finetuning config's, then the table [finetuning]."""
        config = self._config(source)
        self.used.update(INLINE_CONFIGS, **{source: config.tables})
        settings = self._shared(_FINETUNED_SECTIONS).overlaid(config)
        return settings.update("training", **self._shared(["finetuning"]).table("finetuning")).network(network)

    def _search(self) -> Search:
        assert self.study
        first = self.study.networks[0]
        config = Settings() if _is_trained(first) else self._config(first)
        return self._note("search", config.overlaid(self._given).build(Search, "search"))

    # Back ends and calibration

    def _backend(self) -> Backend:
        backend = self._note("backend", self._given.backend())
        self.used.tables["backend"] = {"transforms": "auto", "scorer": "auto"} | self.used.table("backend")
        self.used.tables["scorer"] = spelled_out(backend.scorer) if isinstance(backend.scorer, Component) else {}
        self._note("normalization", backend.normalization)
        paper = self.study.paper if self.study else "none"
        if paper == "dku" and not self._data.unlabeled:
            raise InputError("this recipe adapts to unlabelled audio, and there is none. Give it with `unlabeled=`.")
        if paper not in ("none", "dku") and self._data.unlabeled:
            raise InputError("unlabelled data has no effect in this recipe. Leave it out.")
        if backend.adaptation.method == "none" or (paper == "none" and self._data.unlabeled):
            self._note("adaptation", backend.adaptation)
        else:
            why = "without unlabelled data" if paper == "none" else "in this recipe"
            self._refuse_changes("adaptation", why)
        if paper in ("graph", "darts") and backend.normalization.method == "auto":
            self._refuse_changes("normalization", "in this recipe unless normalization.method names one")
        return backend

    def _systems(self) -> dict[str, Backend]:
        """The settings under [scorer] serve the scorer that they were given for."""
        scorer, systems = self.backend.scorer, {}
        names = self._use(Fusion, "fusion").systems
        if "plp" in names and not self._add_plp_extractor():
            names = [name for name in names if name != "plp"]
            if not names:
                raise InputError("fusion.systems names only plp, which needs audio and a UBM that is trained here.")
            log.info("There is no system on PLP features, since those take audio and a UBM that is trained here.")
        for name in names:
            with about("fusion.systems"):
                kind = scorer_class("jb" if name in ("ladder", "plp") else name)
            is_named = type(scorer) is kind and name not in ("ladder", "plp")
            systems[name] = self.backend if is_named else self.backend.clone(scorer=kind())
        if systems and scorer and self.backend not in systems.values():
            raise InputError("backend.scorer and [scorer] have no effect unless fusion.systems names that scorer.")
        return systems

    def _add_plp_extractor(self) -> bool:
        """The first extractor's like, on PLP features and from other seeds, if its own features are computed here."""
        _, model, _, ubm = self.extractors[0]
        from_audio = isinstance(self._data.train.value, Utterances) and not hasattr(ubm, "means_")
        if not (from_audio and isinstance(model, IVectorExtractor) and ubm and ubm.features):
            return False
        ubm = ubm.clone(features=ubm.features.clone(kind="plp", normalization="mean"), seed=ubm.seed + 1)
        self.extractors.append(NamedExtractor("plp", model.clone(seed=model.seed + 1), given=False, ubm=ubm))
        return True

    def _field(self) -> Field | None:
        """The papers with networks are followed as they were published, without degraded copies."""
        published = self.study and self.study.paper != "none"
        return self._use(Field, "field") if isinstance(self._data.train.value, Utterances) and not published else None

    def _calibration(self) -> Calibration:
        """From audio, the quality measures that are left open are those that every trial has."""
        defaults: dict[str, object] = {}
        held_out = (self._data.dev.data if self._data.dev else self._data.train).value
        if isinstance(self._data.train.value, Utterances) and "quality" not in self._given.table("calibration"):
            defaults["quality"] = ["duration", "segments"]
            if self.field and self.field.calibration_copies and isinstance(held_out, Utterances):
                learned = ["degradation"] if self.field.training_share else []
                defaults = {"quality": ["acoustics", *learned, "segments"], "quality_scale": True}
        calibration = Settings({"calibration": defaults}).overlaid(self._given).build(Calibration, "calibration")
        return self._note("calibration", calibration)


def load_extractor(source: str | Path, family: str | None = None) -> Extractor:
    """From one of our files, an ONNX file, a Hugging Face name or a PyTorch checkpoint."""
    if names_importable(source) and not names_onnx(source):
        return import_network(source, family=family)
    return load_part(Extractor, source, family=family)  # type: ignore[type-abstract]


def _is_trained(network: str) -> bool:
    """Whether this entry of study.networks is a trained network's file, and not a config."""
    return names_hdf5(network) or names_importable(network)
