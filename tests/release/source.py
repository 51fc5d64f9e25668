"""The source of a release, taken from git."""

import io
import subprocess
import tarfile
from pathlib import Path

from tollway.devnet.cache import cached

ROOT = Path(__file__).parents[2]
FROZEN = Path(__file__).with_name("frozen")
# Each is the commit that was released.
RELEASES = sorted(folder.name for folder in FROZEN.glob("*"))


class NoHistory(Exception):
    """This copy of the repository lacks the release's commit."""


def source_of(release, *, repository=ROOT, cache=None):
    """The folder to put on PYTHONPATH, which hides the installed `tollway`."""

    def extract(folder):
        # Without --git-dir, git would look for a repository in the folders above.
        command = ["git", f"--git-dir={repository / '.git'}", "archive", release, "services"]
        try:
            archive = subprocess.run(command, capture_output=True, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            said = getattr(error, "stderr", b"git is not installed").decode().strip()
            raise NoHistory(
                f"cannot read the release {release} from git ({said}). "
                "Use a full clone, or run `git fetch --unshallow` in a shallow one."
            ) from None
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            for file in filter(tarfile.TarInfo.isfile, files):
                (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / file.name).write_bytes(files.extractfile(file).read())

    return cached(f"release-{release}", extract, root=cache) / "services"
