from contextlib import suppress

import psutil


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def command_of(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def descendants(title, ancestor=None):
    """Those with this in their command, of this process by default. Any may end while they are looked at."""
    with suppress(psutil.NoSuchProcess):
        family = (ancestor or psutil.Process()).children(recursive=True)
        return [each for each in family if title in command_of(each)]
    return []
