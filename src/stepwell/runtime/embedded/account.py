"""The account that runs PostgreSQL: the current user, or `nobody` since PostgreSQL refuses root."""

import os
import pwd
import stat
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from stepwell.errors import ConfigError

# Holds the files whose usual place `nobody` cannot reach. Unlike in /var/tmp, nothing expires here.
REACHABLE_FOLDER = Path("/var/lib/stepwell")


@dataclass(frozen=True)
class SystemUser:
    uid: int
    gid: int

    @classmethod
    def for_server(cls) -> Self:
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        try:
            nobody = pwd.getpwnam("nobody")
        except KeyError:
            raise ConfigError(
                'PostgreSQL does not run as root, and there is no user "nobody": '
                "run stepwell as another user"
            ) from None
        return cls(nobody.pw_uid, nobody.pw_gid)

    @property
    def is_ours(self) -> bool:
        return self.uid == os.geteuid()

    def process_options(self) -> dict[str, Any]:
        """Return arguments for `subprocess.run`.

        The user's PG* variables are left out, since they are meant for other servers.
        """
        inherited = {name: value for name, value in os.environ.items() if name[:2] != "PG"}
        options = {"cwd": "/", "env": inherited | {"LC_ALL": "C", "TZ": "UTC"}}
        if self.is_ours:
            return options
        return options | {"user": self.uid, "group": self.gid, "extra_groups": []}

    def can_reach(self, path: Path) -> bool:
        if self.is_ours:
            return True
        test = ["/bin/sh", "-c", 'test -x "$1"', "sh", str(path)]
        return subprocess.run(test, **self.process_options()).returncode == 0

    def make_private_folder(self, path: Path) -> None:
        try:
            path.mkdir(mode=0o700)
        except FileExistsError:
            found = path.lstat()
            if found.st_uid != self.uid or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                raise ConfigError(
                    f"{path} is not private to the embedded server: remove it"
                ) from None
        else:
            os.chown(path, self.uid, -1)

    def make_home(self, path: Path) -> None:
        """Make `path` a folder that the account owns and can reach, or a link to one."""
        if self.can_reach(path.parent):
            self.make_private_folder(path)
            return
        # Data that was meant for /tmp stays in /tmp, so that it is cleaned up with other temporary
        # files.
        parent = Path("/tmp") if path.is_relative_to("/tmp") else reachable_folder()
        elsewhere = tempfile.mkdtemp(prefix="stepwell-data-", dir=parent)
        os.chown(elsewhere, self.uid, -1)
        path.symlink_to(elsewhere)


def reachable_folder() -> Path:
    if not REACHABLE_FOLDER.exists():
        REACHABLE_FOLDER.mkdir(exist_ok=True)
        REACHABLE_FOLDER.chmod(0o755)
    return REACHABLE_FOLDER
