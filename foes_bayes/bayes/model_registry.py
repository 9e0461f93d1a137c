"""The model classes, by the names that saved files and specifications use."""

import foes_bayes

from ..core.errors import create_unknown_name_error
from .model import Model


def get_model_class(kind: str) -> type[Model]:
    """Return the public model class, or the user's own imported subclass, of this kind."""
    for name in dir(foes_bayes):
        if name.endswith("Model"):
            getattr(foes_bayes, name)
    classes_by_kind: dict[str, type[Model]] = {}
    pending_classes = Model.__subclasses__()
    while pending_classes:
        cls = pending_classes.pop(0)
        pending_classes += cls.__subclasses__()
        if hasattr(cls, "kind"):
            classes_by_kind.setdefault(cls.kind, cls)
    if kind not in classes_by_kind:
        raise create_unknown_name_error("kind of model", kind, classes_by_kind)
    return classes_by_kind[kind]
