"""Programs that only a newer Debian has."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

DEBIAN_KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def from_debian_suite(suite, packages, cure, into):
    """Those packages alone, from the Debian mirror that the machine uses. Nothing is installed."""
    assert DEBIAN_KEYS.exists(), cure
    sources = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirrors = [uri for uri in sources.split() if uri.endswith("/debian/")]
    assert mirrors, cure
    with TemporaryDirectory(dir=into) as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        source = Path(scratch, "newer.list")
        source.write_text(f"deb [signed-by={DEBIAN_KEYS}] {mirrors[0]} {suite} main\n")
        apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={source}", "-oDir::Etc::SourceParts=-"]
        apt += [f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        _output(*apt, "update")
        _output(*apt, "download", *packages, cwd=scratch)
        for archive in Path(scratch).glob("*.deb"):
            _output("dpkg", "-x", archive, into)


def _output(*command, **options):
    return subprocess.check_output(command, text=True, **options)
