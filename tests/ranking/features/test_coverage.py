"""Every built-in feature has a reference: that of `features/NAME.py` is `reference` in `test_NAME.py`."""

import inspect
import pkgutil
from importlib import import_module

import pytest

from pipeline import FeatureGroup
from pipeline.ranking import features
from tests.ranking.features.checks import features_in
from tests.ranking.features.shop import shop

MODULES = [module.name for module in pkgutil.iter_modules(features.__path__) if module.name != "base"]


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_a_reference_for_each_of_its_features(name):
    module, tests = import_module(f"{features.__name__}.{name}"), import_module(f"{__package__}.test_{name}")
    groups = [
        kind for _, kind in inspect.getmembers(module, inspect.isclass) if FeatureGroup in kind.__mro__[1:]
    ]
    defined = {f"{group.name}.{feature}" for group in groups for feature in group.features}
    assert set(tests.reference(shop().users[0], True)) == defined == set(features_in(module))
