"""Slash commands, which are answered without the model."""

import settings
from rpc import Json
from session import Session

AVAILABLE: list[Json] = [
    {"name": "status", "description": "Show the directory, mode and model"},
    {
        "name": "mode",
        "description": "Show or switch the mode",
        "input": {"hint": " | ".join(settings.MODES)},
    },
]


def advertise(session: Session) -> None:
    """Send the command list."""
    session.update("available_commands_update", availableCommands=AVAILABLE)


def run(session: Session, text: str) -> str | None:
    """Run the command that `text` starts with and return its answer, if any."""
    match text.split(maxsplit=2):
        case ["/status", *_]:
            record = session.record
            mode, model = settings.get_mode(session), record.settings["model"]
            return f"Working in {record.cwd}, in {mode} mode, with {model}."
        case ["/mode", mode, *_] if mode in settings.MODES:
            settings.set_mode(session, mode)
            session.update("current_mode_update", currentModeId=mode)
            return f"The mode is now {mode}."
        case ["/mode", *_]:
            choices = ", ".join(settings.MODES)
            return f"The mode is {settings.get_mode(session)}. Choose from {choices}."
    return None
