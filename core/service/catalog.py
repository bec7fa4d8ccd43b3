"""What this installation offers."""

from faultlens.core.engine.kinds import registry
from faultlens.core.engine.runtime.devices import available_devices
from faultlens.core.inputs.models import zoo
from faultlens.core.store.catalog import Catalog


def catalog() -> Catalog:
    return Catalog(
        methods=registry.schemas(),
        models=zoo.names_by_family(),
        architectures=list(zoo.ARCHITECTURES),
        devices=available_devices(),
        warnings=registry.plugin_problems(),
    )
