"""The versions of what a `state_dict` holds, and the migration from each released one."""

from typing import Any

import torch

from .header import FUNCTION, read_header, write_header

FORMAT = 4
OLDEST_FORMAT = 2

_BUILT_IN: dict[str, Any] = {"module": "torchgeosom"}
_RENAMED_SINCE_2 = {"graph.": "geometry.graph.", "view.": "preprocessor.", "floors": "detector.thresholds"}


def migrate(state: dict[str, Any], prefix: str) -> None:
    """Bring the entries of the model under `prefix` to the current format, in place."""
    version = int(state.get(prefix + "format", FORMAT))
    if version > FORMAT:
        raise RuntimeError(f"this model was saved in format {version}: upgrade torchgeosom to open it")
    if version < OLDEST_FORMAT:
        raise RuntimeError(f"this model was saved in format {version}: open and save it with version 0.2.0")
    if version < 3:
        _from_format_2(state, prefix)
    if version < 4:
        _from_format_3(state, prefix)
        _clustering_from_format_3(state, prefix)
        state[prefix + "format"] = torch.full_like(state[prefix + "format"], FORMAT)


def _from_format_3(state: dict[str, Any], prefix: str) -> None:
    if prefix + "run_seed" not in state:  # It is not a map.
        return
    state[prefix + "since_ordering"] = state[prefix + "epoch"].new_zeros(2)
    state[prefix + "cell_mass"] = state[prefix + "epoch"].new_zeros(0).float()
    # A share of 0 keeps the old model's anomaly scores as they were.
    state[prefix + "anomaly_share"] = state[prefix + "epoch"].new_zeros(()).float()
    header = read_header(state[prefix + "header"])
    settings = header["settings"]
    if settings.get("present") == "rows":
        settings["present"] = "samples"
    if header["class"] == "Map":
        rule, lattice = settings["rule"], settings["lattice"]
        if rule["class"] == "Online":  # The thesis's schedule was an option of this rule.
            old = rule["settings"]
            if old.pop("schedule") == "two-phase" and settings["geometry"]["class"] == "Geodesic":
                rule["class"], old["present"] = "GeodesicOnline", old["present"].replace("rows", "samples")
                del old["subsample"]
            else:
                del old["present"], old["tolerance"]
        if rule["class"] in ("BatchNeuralGas", "DynamicGraph", "Hierarchical"):  # They ignored any structure.
            shape = (
                lattice["settings"]["shape"] if lattice["class"] == "Grid" else len(state[prefix + "weight"])
            )
            plain = {"shape": shape, "topology": "rect", "periodic": False, "neighborhood": "gaussian"}
            settings["lattice"] = {"class": "Grid", "settings": plain} | _BUILT_IN
    state[prefix + "header"] = write_header(header)


def _clustering_from_format_3(state: dict[str, Any], prefix: str) -> None:
    """These models ignore unused columns in anomaly scores, and test every row for noise by a search."""
    if (scale := state.get(prefix + "preprocessor.scale")) is not None:
        state[prefix + "preprocessor.unused_scale"] = torch.full_like(scale, torch.inf)
        for name in "log_density", "centres", "variances", "log_mass":
            state[f"{prefix}detector.{name}"] = scale.new_empty(0, dtype=torch.float32)


def _from_format_2(state: dict[str, Any], prefix: str) -> None:
    for name in "view.format", "mixture.format":
        state.pop(prefix + name, None)
    for old, new in _RENAMED_SINCE_2.items():
        for key in [key for key in state if key.startswith(prefix + old)]:
            state[prefix + new + key.removeprefix(prefix + old)] = state.pop(key)

    if prefix + "run_seed" in state:  # a map
        epoch = state[prefix + "epoch"]
        state.setdefault(prefix + "mass", epoch.new_zeros(1, 1))
        state.setdefault(prefix + "seen", epoch.new_zeros(()))
        state[prefix + "reservoir"] = epoch.new_zeros(0).float()
        state[prefix + "reservoir_weight"] = 0 * epoch
        state[prefix + "converged"] = epoch.new_zeros((), dtype=torch.bool)
        state[prefix + "batches"] = epoch.new_zeros((), dtype=torch.int64)

    if prefix + "names" in state:  # a clustering, whose noise was measured on the vertices of its map
        names, graph = state[prefix + "names"], prefix + "som.graph."
        state[prefix + "detector.points"] = state[graph + "vertices"]
        state[prefix + "detector.mass"] = state[graph + "log_density.weights"]
        state[prefix + "detector.neighbors"] = names.new_tensor(4)
        state[prefix + "gaussian"] = names.new_tensor(state[prefix + "mixture.coefficients"].numel()) > 0
        state[prefix + "preprocessor.compressed"] = names.new_tensor(False, dtype=torch.bool)
        state[prefix + "counts"] = names[:0]
        for name in "mass", "stabilities", "examples":
            state[prefix + name] = names[:0].float()

    header = read_header(state[prefix + "header"]) | _BUILT_IN
    if header["class"] == "PaletteSOM":  # a checkpoint of `quantize`
        header |= {"class": "SOM", "settings": header["settings"] | {"sigma": 0}}
    if header["class"] == "GrowingSOM":
        header["settings"]["metric"] = "euclidean"
    if header["class"] == "GeodesicGraph":
        density = state.get(prefix + "log_density.header")
        header["settings"]["log_density"] = FUNCTION if density is None else read_header(density) | _BUILT_IN
    state[prefix + "header"] = write_header(header)
