import pkgutil
from collections.abc import Mapping

from gatepool.errors import GatepoolError, unknown


def resolve(kind: str, name: str, built_in: Mapping[str, type], base: type) -> type:
    """The built-in class called `name`, or the user's own, named as `package.module:Name`."""
    if ":" not in name:
        if name not in built_in:
            raise unknown(kind, name, built_in)
        return built_in[name]
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise GatepoolError(f"cannot import the {kind} {name!r}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise GatepoolError(f"the {kind} {name!r} is not a subclass of {base.__name__}")
    return found
