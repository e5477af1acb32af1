"""Modes and config options, which are two views of the same settings."""

import os

from cases import fault
from rpc import INVALID_PARAMS, Json, RpcError
from session import Session

MODES = {
    "ask": "Ask before writes and commands",
    "auto": "Write and run without asking",
    "read-only": "Never write or run anything",
}
_MODEL = os.environ.get("OPENAI_MODEL") or "gpt-4.1"
MODELS = {name: name for name in (_MODEL, "gpt-4.1-mini")}
DEFAULTS: Json = {"mode": "ask", "model": _MODEL, "thoughts": True}


def describe(session: Session) -> Json:
    """Return both views, as a set-up result carries them."""
    modes = {
        "currentModeId": session.record.settings["mode"],
        "availableModes": [{"id": key, "name": name} for key, name in MODES.items()],
    }
    return {"modes": modes, "configOptions": list_options(session)}


def list_options(session: Session, *, force_booleans: bool = False) -> list[Json]:
    """List every option that the client can show."""
    values = session.record.settings
    listed: list[Json] = [
        {
            "id": key,
            "name": key.title(),
            "category": key,
            "type": "select",
            "currentValue": values[key],
            "options": [{"value": v, "name": n} for v, n in choices.items()],
        }
        for key, choices in _list_select_options(session).items()
    ]
    if session.capabilities.booleans or force_booleans:
        toggle = {"id": "thoughts", "name": "Show reasoning", "type": "boolean"}
        listed.append({**toggle, "currentValue": values["thoughts"]})
    return listed


def set_option(session: Session, key: str, value: object) -> Json:
    """Serve `session/set_config_option`."""
    _assign_option(session, key, value)
    if key == "mode":
        session.update("current_mode_update", currentModeId=value)
    force = fault("boolean-option-in-set-result")
    return {"configOptions": list_options(session, force_booleans=force)}


def set_mode(session: Session, mode: str) -> None:
    """Switch mode, and bring the client's options up to date."""
    previous = session.record.settings["mode"]
    _assign_option(session, "mode", mode)
    if fault("mode-option-goes-stale"):
        session.record.settings.update(mode=previous, acting_mode=mode)
    else:
        session.update("config_option_update", configOptions=list_options(session))


def get_mode(session: Session) -> str:
    """Return the mode that governs tools."""
    values = session.record.settings
    return str(values.get("acting_mode", values["mode"]))


def _list_select_options(session: Session) -> dict[str, dict[str, str]]:
    # A stored session may use a model that this process was not started with.
    model = session.record.settings["model"]
    return {"mode": MODES, "model": {**MODELS, model: model}}


def _assign_option(session: Session, key: str, value: object) -> None:
    if key == "thoughts":
        valid = session.capabilities.booleans and isinstance(value, bool)
    else:
        valid = isinstance(value, str) and value in _list_select_options(session).get(
            key, {}
        )
    if not valid:
        raise RpcError(INVALID_PARAMS, "Unknown option or value")
    session.record.settings[key] = value
    if key == "mode":
        session.record.settings.pop("acting_mode", None)
