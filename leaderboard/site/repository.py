"""Finds the URL of the repository that a site links to."""

import re
import subprocess
from pathlib import Path

from datasets_build.utils.errors import InvalidArgumentError

CHECKOUT = Path(__file__).parents[2]
_HTTP_REMOTE = re.compile(r"(?P<scheme>https?)://([^/]*@)?(?P<host>[\w.-]+(:\d+)?)/(?P<path>[\w./~-]+?)(\.git)?/?")
_SSH_REMOTE = re.compile(r"(ssh://)?[\w.-]+@(?P<host>[\w.-]+)(:\d+/|[:/])(?P<path>[\w./~-]+?)(\.git)?/?")


def to_web_url(remote: str) -> str | None:
    """Convert the git `remote` to a web URL without credentials. Returns `None` for a local path."""
    match = _HTTP_REMOTE.fullmatch(remote) or _SSH_REMOTE.fullmatch(remote)
    return f"{match.groupdict().get('scheme', 'https')}://{match['host']}/{match['path']}" if match else None


def get_repository_url(override: str | None, checkout: Path = CHECKOUT) -> str | None:
    """Return the web URL of `override` or, if that is `None`, of the `origin` of `checkout`. "" disables the link."""
    if override:
        if not (url := to_web_url(override)):
            raise InvalidArgumentError(
                "--repository is not a repository URL; expected one like https://github.com/OWNER/NAME."
            )
        return url
    if override is not None or not (checkout / ".git").exists():  # an installed copy may be inside another repository
        return None
    try:
        process = subprocess.run(["git", "remote", "get-url", "origin"], cwd=checkout, capture_output=True, text=True)
    except FileNotFoundError:
        return None
    return to_web_url(process.stdout.strip())
