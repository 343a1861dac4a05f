"""A recipe's settings: TOML tables, `SECTION.KEY=VALUE` overrides, and the components that they describe."""

import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from voxbayes.backend.adaptation import Adaptation
from voxbayes.backend.normalization import Normalization
from voxbayes.backend.pipeline import Backend
from voxbayes.backend.scorers.base import Scorer
from voxbayes.core.checks import check_choice
from voxbayes.core.component import Component
from voxbayes.core.registry import resolve
from voxbayes.data.utterances import Recordings, Utterances
from voxbayes.errors import InputError, about
from voxbayes.experiments import idle
from voxbayes.experiments.catalog import Catalog, Tables, anchored, overlaid
from voxbayes.experiments.sections import CONFIG_SECTIONS, NETWORK_SECTIONS, SECTIONS, sections_within
from voxbayes.frontend.features.pipeline import Features
from voxbayes.frontend.ivector.ubm import UBM
from voxbayes.frontend.neural.extractor import NeuralExtractor
from voxbayes.version import __version__

Built = TypeVar("Built", bound=Component)
INLINE_CONFIGS = "configs"  # a recipe's table of network configs, which stand in for the files of their names


def _without_none(table: Mapping[str, object]) -> dict[str, object]:
    """TOML has no such value. A key that is left out keeps its default."""
    return {k: _without_none(v) if isinstance(v, Mapping) else v for k, v in table.items() if v is not None}


def _all_keys(*sections: str) -> frozenset[str]:
    defaults = {section: _without_none(SECTIONS[section]().to_settings()) for section in sections}
    return frozenset(f"{section}.{key}" for section, table in defaults.items() for key in table)


RECIPES = Catalog("recipe", "voxbayes.experiments.recipes", [*SECTIONS, INLINE_CONFIGS], _all_keys("data"))
CONFIGS = Catalog("config", "voxbayes.frontend.neural.configs", CONFIG_SECTIONS, _all_keys("training", "loss"))


@dataclass
class Settings:
    """A recipe, or a network's config. Its values are checked against a component's declaration when that is built.

    Args:
        tables: Plain values by section and key.
        asked: The SECTION.KEYs that the user wrote, in an override or in a file. Those must act, or they are refused.
            A key that only comes from a shipped file or a base may lose its effect when another one changes.

    Examples:
        >>> settings = Settings.of_recipe("ivector").update("data", train="train.tsv").override(["ubm.components=64"])
        >>> settings.ubm().components
        64
    """

    tables: Tables = field(default_factory=dict)
    asked: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    @classmethod
    def of_recipe(cls, recipe: str | Path) -> Self:
        """A shipped recipe by name, or a TOML file, whose keys replace those of any `base` that it names."""
        return cls(*RECIPES.read(recipe))

    @classmethod
    def of_config(cls, config: str | Path) -> Self:
        """A shipped network config by name, or a TOML file, whose keys replace those of any `base` that it names."""
        return cls(*CONFIGS.read(config))

    @classmethod
    def of_network(cls, network: NeuralExtractor) -> Self:
        """A neural extractor's config, with every setting spelled out."""
        return cls({name: spelled_out(getattr(network, name)) for name in NETWORK_SECTIONS})

    def to_toml(self) -> str:
        """The text of a recipe file with these settings."""
        tables = {name: _without_none(self.table(name)) for name in RECIPES.sections if self.table(name)}
        return f"# Written by voxbayes {__version__}.\n\n{msgspec.toml.encode(tables, enc_hook=str).decode()}"

    # Changing them

    def table(self, section: str) -> dict[str, object]:
        """A copy of one section's keys and values."""
        return dict(self.tables.get(section, {}))

    def overlaid(self, other: "Settings") -> "Settings":
        """A copy in which the other's keys replace these."""
        touched = [section for section, table in other.tables.items() if table]
        return Settings(overlaid(self.tables, other.tables), self._asked_outside(touched) | other.asked)

    def _asked_outside(self, changed: Collection[str]) -> frozenset[str]:
        """What was asked of a section is only a base for later changes to it."""
        return frozenset(key for key in self.asked if key.partition(".")[0] not in changed)

    def only(self, sections: Iterable[str]) -> "Settings":
        """A copy with just these sections."""
        return Settings({section: self.table(section) for section in sections}, self.asked)

    def update(self, section: str, /, **values: object) -> Self:
        """Set these `values` in one `section`, in place."""
        check_choice("section", section, RECIPES.sections)
        self.tables[section] = self.table(section) | values
        return self

    def override(self, assignments: Iterable[str], sections: Collection[str] = SECTIONS) -> Self:
        """Apply `assignments` of the form SECTION.KEY=VALUE, in place. Only these `sections` may be named.

        A value is TOML or a bare word, and commas make a list.
        """
        values = {key: _parse(text) for key, text in map(_split, assignments)}
        changed = self.with_values(values, sections)
        self.tables, self.asked = changed.tables, changed.asked
        return self

    def with_values(self, values: Mapping[str, object], sections: Collection[str] = SECTIONS) -> "Settings":
        """A copy with these `values`, whose keys are SECTION.KEY. Only these `sections` may be named."""
        touched = [key.partition(".")[0] for key in values]
        changed = Settings(dict(self.tables), self._asked_outside(touched).union(values))
        with suppress(InputError):  # a fault in the old settings shows later, if it is still there
            changed._drop_implied(values)
        for key, value in values.items():
            section, _, name = key.partition(".")
            with about(key):
                check_choice("section for this command", section, sections)
            changed.update(section, **{name: anchored(Path(), section, name, value)})
        return changed

    def _drop_implied(self, changes: Collection[str]) -> None:
        """Keys that only spell out the present preset or scorer must not outlive it."""
        implied: dict[str, Component | None] = {}
        if "features.preset" in changes:
            implied["features"] = Settings({"features": {"preset": self._preset}}).features()
        if "backend.scorer" in changes:
            implied["scorer"] = Settings({"backend": self.table("backend")}).scorer()
        for section, component in implied.items():
            defaults = spelled_out(component) if component else {}
            self.tables[section] = {k: value for k, value in self.table(section).items() if value != defaults.get(k)}

    # The components that they describe

    def build(self, kind: type[Built], section: str, **parts: object) -> Built:
        """The component of this `kind` that one `section` describes. `parts` are its settings from elsewhere."""
        hints, given = get_type_hints(kind), self.table(section)
        values = {name: _listed(value) if _is_list(hints.get(name)) else value for name, value in given.items()}
        with about(f"[{section}]"):
            for name in sections_within(kind):
                if name in given and name in parts and name != "scorer":
                    raise InputError(f"{name} is a section of its own. Set its keys, as in {name}.KEY=VALUE.")
            return self._acting(section, kind.from_settings(values | parts))

    def _acting(self, section: str, component: Built) -> Built:
        self.refuse_idle(section, idle.idle_keys(section, component))
        return component

    def refuse_idle(self, section: str, lacks: Mapping[str, str]) -> None:
        """`lacks` says what each idle key of a `section` would need to act. Any that was asked for is an error."""
        for key, lack in lacks.items():
            if f"{section}.{key}" in self.asked:
                raise InputError(f"{key} has no effect unless {lack}. Change that, or leave out {section}.{key}.")

    def acting_under(self, circumstances: Mapping[idle.Circumstance, object]) -> "Settings":
        """A copy without the keys whose circumstance does not hold. Any of those that was asked for is an error."""
        acting = self.only(self.tables)
        for (section, keys, words), holds in circumstances.items():
            table, defaults = acting.tables.get(section, {}), SECTIONS[section]().to_settings()
            changed = [] if holds else [key for key in keys.split() if table.get(key, defaults[key]) != defaults[key]]
            for key in changed:
                if f"{section}.{key}" in self.asked:
                    raise InputError(f"{key} has no effect unless {words}. Leave out '{section}.{key}'.")
                del table[key]
        return acting

    @property
    def _preset(self) -> str:
        return str(self.table("features").get("preset", "auto"))

    def features(self, audio: Recordings | None = None, *, base: Features | None = None) -> Features:
        """The features described. Without a preset, the keys change `base`, or else the preset that suits `audio`."""
        changes = {name: value for name, value in self.table("features").items() if name != "preset"}
        with about("[features]"):
            if self._preset != "auto":
                features = Features.preset(self._preset, **changes)
            elif base:
                features = base.with_settings(changes)
            elif isinstance(audio, Utterances):
                features = Features.for_audio(audio, **changes)
            else:
                features = Features.preset("16k", **changes)
            return self._acting("features", features)

    def ubm(self, audio: Recordings | None = None) -> UBM:
        """An unfitted UBM, with the features that suit the audio unless a preset is named."""
        return self.build(UBM, "ubm", features=self.features(audio))

    def network(self, start: NeuralExtractor | None = None) -> NeuralExtractor:
        """An unfitted neural extractor. What these tables leave open is as in `start`, if that is given."""
        settings = (Settings.of_network(start) if start else Settings()).overlaid(self)
        if settings._preset == "auto":
            settings.update("features", preset="fbank-cmn")
        parts = {name: settings.build(SECTIONS[name], name) for name in NETWORK_SECTIONS if name != "features"}
        return NeuralExtractor.from_settings({"features": settings.features(), **parts})

    def scorer(self) -> Scorer | None:
        """None leaves the choice to the back end."""
        name = str(self.table("backend").get("scorer", "auto"))
        if name == "auto" and not self.table("scorer"):
            return None
        return self.build(scorer_class("jb" if name == "auto" else name), "scorer")

    def backend(self) -> Backend:
        """An unfitted back end, from the sections backend, scorer, adaptation and normalization."""
        texts = self.table("backend").get("transforms", "auto")
        return self.build(
            Backend,
            "backend",
            transforms=None if texts == "auto" else _listed(texts),
            scorer=self.scorer(),
            adaptation=self.build(Adaptation, "adaptation"),
            normalization=self.build(Normalization, "normalization"),
        )

    def check_backend_data(self, *, unlabeled: object, cohort: object, dev: object) -> None:
        """Refuse back-end settings that cannot act, given which of `unlabeled`, `cohort` and `dev` data there are."""
        backend = self.backend()
        if backend.normalization.method == "none" and cohort:
            raise InputError("a cohort has no effect while normalization.method is none. Leave out one of them.")
        normalizes, tunes = idle.may_normalize(backend, cohort=cohort, dev=dev), idle.tunes_itself(backend)
        self.acting_under({idle.NORMALIZING: normalizes, idle.ADAPTING: unlabeled, idle.TUNING: tunes})


def scorer_class(name: str) -> type[Scorer]:
    return resolve(name, Scorer)  # type: ignore[type-abstract]


def spelled_out(component: Component) -> dict[str, object]:
    """All of a component's own section, so that a recipe stays right if a default changes."""
    values = _without_none(component.to_settings())
    return {name: value for name, value in values.items() if name not in sections_within(type(component))}


def config_text(network: NeuralExtractor) -> str:
    """A config for this very network. Keys that do not act are still in its fingerprint, so they form the base."""
    settings, base = Settings.of_network(network), {}
    for section, table in settings.tables.items():
        if keys := idle.idle_keys(section, getattr(network, section)):
            base[section] = {key: table.pop(key) for key in keys}
    return settings.to_toml() + (f"\n{msgspec.toml.encode({'base': base}).decode()}" if base else "")


def split_sweep(assignments: Iterable[str]) -> tuple[list[str], dict[str, list[object]]]:
    """The plain assignments, and the values of those that give several, as in `ivector.rank=100|200`."""
    plain, swept = [], {}
    for assignment in assignments:
        key, text = _split(assignment)
        if "|" in text and _as_toml(text) is None:
            swept[key] = [_parse(part.strip()) for part in text.split("|")]
        else:
            plain.append(assignment)
    return plain, swept


def _split(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not (equals and "." in key):
        raise InputError(f"{assignment}: the form is SECTION.KEY=VALUE, such as ubm.components=512.")
    return key.strip(), text.strip()


def _as_toml(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return None


def _parse(text: str) -> object:
    for value in (_as_toml(text), _as_toml(f"[{text}]")):
        if value is not None:
            return value
    return [part.strip() for part in text.split(",")] if "," in text else text


def _is_list(hint: object) -> bool:
    return any(get_origin(option) is Sequence for option in (hint, *get_args(hint)))


def _listed(value: object) -> list[object]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value == "none" else [value]
