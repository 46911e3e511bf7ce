"""Signatures of users' functions, whose annotations may name what is not defined at run time."""

import inspect
from collections.abc import Callable
from typing import Any


def get_annotations(function: Any) -> dict[str, Any]:
    """Return the annotations of `function`. One with an undefined name is returned as a string."""
    try:
        return dict(function.__annotations__)
    except NameError:  # from a deferred annotation, so this is Python 3.14 or later
        import annotationlib

        return annotationlib.get_annotations(function, format=annotationlib.Format.STRING)


def _get_namespace(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(getattr(function, "func", function))
    if isinstance(function, type):
        function = inspect.unwrap(inspect.getattr_static(function, "__init__"))
    return getattr(function, "__globals__", {})


def _evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    try:
        return eval(annotation, namespace) if isinstance(annotation, str) else annotation
    except (NameError, AttributeError, SyntaxError):
        return inspect.Parameter.empty


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with each parameter's annotation evaluated, and no return annotation.

    An annotation that cannot be evaluated, such as a name that is imported under `TYPE_CHECKING`,
    is omitted.
    """
    try:
        signature = inspect.signature(function)
    except NameError:  # from a deferred annotation, so this is Python 3.14 or later
        import annotationlib

        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    namespace = _get_namespace(function)
    parameters = [
        parameter.replace(annotation=_evaluate_annotation(parameter.annotation, namespace))
        for parameter in signature.parameters.values()
    ]
    return inspect.Signature(parameters)
