"""The API client that the settings describe."""

from collections.abc import Callable

from hango_eval.errors import MissingSettingError
from hango_eval.settings import Settings, variable
from hango_eval.targets.hango.client import HangoApi
from hango_eval.targets.hango.profile import load_profile
from hango_eval.targets.server.api import ServerApi


def _require(settings: Settings, *names: str) -> None:
    if missing := [name for name in names if not getattr(settings, name)]:
        inputs = " and ".join(name.replace("_", "-") for name in missing)
        raise MissingSettingError(
            f"set {' and '.join(map(variable, missing))} in the environment or in .env "
            f"(in the action: {inputs}). With no server at hand, try `hango-eval serve`."
        )


def connect(settings: Settings, on_throttle: Callable[[], None] = lambda: None) -> ServerApi:
    """Makes no request."""
    if settings.api_profile == "langgraph":
        from hango_eval.targets.langgraph.client import LangGraphApi

        _require(settings, "base_url")
        return LangGraphApi(settings, on_throttle)
    profile = load_profile(settings.api_profile)
    _require(settings, "base_url", *(["api_key"] if profile.auth else []))
    return HangoApi(profile, settings, on_throttle)
